"""The Z step of SR-LSR: Eq. 12 of Li and Guo (ICML 2014), with one latent concept per lane.

For one image with targets F = XΘᵀ + 1bᵀ and column sums S = Zᵀ1, Eq. 13 is, up to a constant,

    α |Z - F|² + γ_z ΣZ + μ tr(ZᵀLZ) + s² Sᵀ(WWᵀ)S - 2 s hᵀS,    h = W (y - q).

The label term has a far larger curvature than the other terms, which slows the paper's Algorithm 1.
This solver takes an accelerated gradient step on the first three terms, to V, and then an exact
proximal step for the label term and Z ≥ 0. The label term depends only on S, so the solution is
max(0, V - 1λᵀ), and Newton's method finds the m values λ = A S - b in one or two steps.
"""
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from skscene._kernels.simd cimport (
    DOUBLE_LANES, count_blocks, double_vec, maximum_doubles, reduce_add_doubles, select_doubles,
    splat_double,
)

cdef enum:
    MAX_NEWTON_STEPS = 50
    MAX_BACKTRACKS = 40


cdef inline double* as_scalars(vector[double_vec]& values) noexcept nogil:
    return <double*> values.data()


cdef class Solver:
    """A solver for one image at a time. The Laplacians are consecutive rows of one CSR matrix."""

    cdef const double[::1] laplacian_values
    cdef const int32_t[::1] neighbors
    cdef const int64_t[::1] row_starts
    cdef const double[:, ::1] coupling  # WWᵀ, or None for label-free codes
    cdef double gamma_z, mu, tol
    cdef Py_ssize_t max_iter, m, n_vectors
    # The current image.
    cdef Py_ssize_t n_patches, first_row
    cdef double alpha
    cdef vector[double_vec] targets, codes, extrapolated, V
    # The label term, scaled by the step size: `shift` is λ = A p - b, where p estimates S.
    cdef vector[double_vec] A, b, p, trial_p, shift, direction
    cdef vector[double_vec] sums, active_counts, trial_sums, trial_counts
    cdef vector[double_vec] jacobian

    def __init__(
        self, const double[::1] laplacian_values, const int32_t[::1] neighbors,
        const int64_t[::1] row_starts, const double[:, ::1] coupling, Py_ssize_t m,
        Py_ssize_t max_patches, double gamma_z, double mu, double tol, Py_ssize_t max_iter,
    ):
        cdef double_vec zero = splat_double(0)
        self.laplacian_values = laplacian_values
        self.neighbors = neighbors
        self.row_starts = row_starts
        self.coupling = coupling
        self.gamma_z = gamma_z
        self.mu = mu
        self.tol = tol
        self.max_iter = max_iter
        self.m = m
        self.n_vectors = count_blocks(m, DOUBLE_LANES)
        self.targets.assign(max_patches * self.n_vectors, zero)
        self.codes = self.extrapolated = self.V = self.targets
        self.b.assign(self.n_vectors, zero)
        self.p = self.trial_p = self.shift = self.sums = self.active_counts = self.b
        self.trial_sums = self.trial_counts = self.direction = self.b
        self.A.assign(m * self.n_vectors, zero)
        self.jacobian = self.A

    cdef inline double_vec apply_laplacian(
        self, const double_vec* codes, Py_ssize_t patch, Py_ssize_t j
    ) noexcept nogil:
        """Return vector `j` of row `patch` of LZ."""
        cdef double_vec product = splat_double(0)
        cdef Py_ssize_t row = self.first_row + patch, k
        for k in range(self.row_starts[row], self.row_starts[row + 1]):
            product = product + (
                splat_double(self.laplacian_values[k])
                * codes[self.neighbors[k] * self.n_vectors + j]
            )
        return product

    cdef void take_gradient_step(self, double curvature) noexcept nogil:
        """Step from `extrapolated` to `V`, along Eq. 14 without its label term."""
        cdef double_vec data_weight = splat_double(self.alpha / curvature)
        cdef double_vec smoothness_weight = splat_double(self.mu / curvature)
        cdef double_vec shrinkage = splat_double(self.gamma_z / (2 * curvature))
        cdef double_vec value
        cdef Py_ssize_t patch, j, index
        for patch in range(self.n_patches):
            for j in range(self.n_vectors):
                index = patch * self.n_vectors + j
                value = (
                    self.extrapolated[index]
                    - data_weight * (self.extrapolated[index] - self.targets[index])
                    - shrinkage
                )
                if self.mu:
                    value = value - smoothness_weight * self.apply_laplacian(
                        self.extrapolated.data(), patch, j
                    )
                self.V[index] = value

    cdef double update_shift(self, vector[double_vec]& p) noexcept nogil:
        """Set `shift` to A p - b, and return pᵀA p."""
        cdef Py_ssize_t i, j
        cdef double_vec product, quadratic = splat_double(0)
        for j in range(self.n_vectors):
            product = splat_double(0)
            for i in range(self.m):
                product = product + splat_double(as_scalars(p)[i]) * self.A[i * self.n_vectors + j]
            quadratic = quadratic + product * p[j]
            self.shift[j] = product - self.b[j]
        return reduce_add_doubles(quadratic)

    cdef double evaluate_trial(self) noexcept nogil:
        """Compute the column sums and nonzero counts at `trial_p`.

        Return the line search loss, a convex function of p that is minimal at S = p.
        """
        cdef double quadratic = self.update_shift(self.trial_p)
        cdef double_vec zero = splat_double(0), code, column_sum, count, square_sum = zero
        cdef Py_ssize_t patch, j
        for j in range(self.n_vectors):
            column_sum = count = zero
            for patch in range(self.n_patches):
                code = maximum_doubles(self.V[patch * self.n_vectors + j] - self.shift[j], zero)
                column_sum = column_sum + code
                square_sum = square_sum + code * code
                count = count + select_doubles(code > zero, splat_double(1), zero)
            self.trial_sums[j] = column_sum
            self.trial_counts[j] = count
        return quadratic + reduce_add_doubles(square_sum)

    cdef void compute_newton_direction(self) noexcept nogil:
        """Solve (I + diag(active_counts) A) direction = S - p by Gaussian elimination.

        The leading minors are at least 1, so no pivoting is needed.
        """
        cdef Py_ssize_t m = self.m, n_vectors = self.n_vectors, pitch = n_vectors * DOUBLE_LANES
        cdef Py_ssize_t i, k, j
        cdef double* matrix = as_scalars(self.jacobian)
        cdef double* rhs = as_scalars(self.direction)
        cdef double factor, inverse_pivot
        for i in range(m):
            for j in range(n_vectors):
                self.jacobian[i * n_vectors + j] = (
                    splat_double(as_scalars(self.active_counts)[i]) * self.A[i * n_vectors + j]
                )
            matrix[i * pitch + i] += 1
            rhs[i] = as_scalars(self.sums)[i] - as_scalars(self.p)[i]
        for k in range(m):
            inverse_pivot = 1 / matrix[k * pitch + k]
            for i in range(k + 1, m):
                factor = matrix[i * pitch + k] * inverse_pivot
                rhs[i] -= factor * rhs[k]
                for j in range(k // DOUBLE_LANES, n_vectors):
                    self.jacobian[i * n_vectors + j] = (
                        self.jacobian[i * n_vectors + j]
                        - splat_double(factor) * self.jacobian[k * n_vectors + j]
                    )
        for k in range(m - 1, -1, -1):
            rhs[k] /= matrix[k * pitch + k]
            for i in range(k):
                rhs[i] -= matrix[i * pitch + k] * rhs[k]

    cdef void solve_label_term(self) noexcept nogil:
        """Find `shift` by Newton's method with backtracking.

        S is piecewise linear in p, so a full step that does not change the counts is exact.
        """
        cdef Py_ssize_t j, backtrack, _step
        cdef double loss, trial_loss = 0, step_size
        cdef bint has_converged
        for j in range(self.n_vectors):
            self.trial_p[j] = self.p[j]
        loss = self.evaluate_trial()
        for _step in range(MAX_NEWTON_STEPS):
            self.sums.swap(self.trial_sums)
            self.active_counts.swap(self.trial_counts)
            self.compute_newton_direction()
            step_size = 1
            for backtrack in range(MAX_BACKTRACKS):
                for j in range(self.n_vectors):
                    self.trial_p[j] = self.p[j] + splat_double(step_size) * self.direction[j]
                trial_loss = self.evaluate_trial()
                has_converged = backtrack == 0
                for j in range(self.m):
                    has_converged &= (
                        as_scalars(self.active_counts)[j] == as_scalars(self.trial_counts)[j]
                    )
                if has_converged or trial_loss <= loss:
                    break
                step_size /= 2
            self.p.swap(self.trial_p)
            if has_converged or trial_loss >= loss:
                return
            loss = trial_loss

    cdef double compute_smoothness(self, double* column_sums) noexcept nogil:
        """Return μ tr(ZᵀLZ) at `codes`, and set `sums` and `column_sums` to S."""
        cdef double_vec code, column_sum, trace = splat_double(0)
        cdef Py_ssize_t patch, j
        for j in range(self.n_vectors):
            column_sum = splat_double(0)
            for patch in range(self.n_patches):
                code = self.codes[patch * self.n_vectors + j]
                column_sum = column_sum + code
                if self.mu:
                    trace = trace + code * self.apply_laplacian(self.codes.data(), patch, j)
            self.sums[j] = column_sum
        memcpy(column_sums, self.sums.data(), self.m * sizeof(double))
        return self.mu * reduce_add_doubles(trace)

    cdef double compute_objective(self, double curvature, double smoothness) noexcept nogil:
        """Return Eq. 13 up to a constant. Call `compute_smoothness` first, to update `sums`."""
        cdef double_vec error, square_sum = splat_double(0), linear = splat_double(0)
        cdef Py_ssize_t i
        for i in range(self.n_patches * self.n_vectors):
            error = self.codes[i] - self.targets[i]
            square_sum = square_sum + error * error
        for i in range(self.n_vectors):
            linear = linear + self.sums[i] * (
                splat_double(self.gamma_z) - splat_double(2 * curvature) * self.b[i]
            )
        return (
            self.alpha * reduce_add_doubles(square_sum) + smoothness + reduce_add_doubles(linear)
            + curvature * self.update_shift(self.sums)
        )

    cdef void minimize_objective(self, double curvature) noexcept nogil:
        """Update `codes` by accelerated proximal gradient descent."""
        cdef double ratio = sqrt(self.alpha / curvature)
        cdef double_vec momentum = splat_double(min((1 - ratio) / (1 + ratio), 0.95))
        cdef double_vec zero = splat_double(0), code, change, squared_changes, squared_codes
        cdef Py_ssize_t _iteration, patch, j, index
        memcpy(
            self.extrapolated.data(), self.codes.data(),
            self.n_patches * self.n_vectors * sizeof(double_vec),
        )
        for _iteration in range(self.max_iter):
            self.take_gradient_step(curvature)
            if self.coupling is not None:
                self.solve_label_term()
            squared_changes = squared_codes = zero
            for patch in range(self.n_patches):
                for j in range(self.n_vectors):
                    index = patch * self.n_vectors + j
                    code = maximum_doubles(self.V[index] - self.shift[j], zero)
                    change = code - self.extrapolated[index]
                    squared_changes = squared_changes + change * change
                    squared_codes = squared_codes + code * code
                    self.extrapolated[index] = code + momentum * (code - self.codes[index])
                    self.codes[index] = code
            # The distance to the optimum is at most (1 / ratio² - 1) times the last step.
            if sqrt(reduce_add_doubles(squared_changes)) * (1 - ratio * ratio) <= (
                self.tol * max(ratio * ratio, 1e-3) * sqrt(reduce_add_doubles(squared_codes))
            ):
                return

    cdef void load_rows(self, const double* source, vector[double_vec]& out) noexcept nogil:
        """Copy the rows of the current image from `source` to the padded rows of `out`."""
        cdef Py_ssize_t patch
        for patch in range(self.n_patches):
            memcpy(&out[patch * self.n_vectors], source + patch * self.m, self.m * sizeof(double))

    def solve_codes(
        self, const double[:, ::1] targets, double[:, ::1] codes, const int64_t[::1] starts,
        const int64_t[::1] first_rows, const double[::1] alphas, const double[::1] curvatures,
        const double[::1] scales, const double[:, ::1] h, double[:, ::1] column_sums,
        double[::1] smoothness,
    ):
        """Update the `codes` of a batch of images in place. No image's objective increases.

        Image i has the rows starts[i]:starts[i + 1], the Laplacian that starts at row
        first_rows[i], and curvatures[i] ≥ α + μ |L|. column_sums[i] receives its S, and
        smoothness[i] its μ tr(ZᵀLZ).
        """
        cdef Py_ssize_t image, patch, i, j, pitch = self.n_vectors * DOUBLE_LANES
        cdef double initial_objective, scale, curvature
        with nogil:
            for image in range(alphas.shape[0]):
                self.n_patches = starts[image + 1] - starts[image]
                self.first_row = first_rows[image]
                self.alpha = alphas[image]
                scale = scales[image]
                curvature = curvatures[image]
                self.load_rows(&targets[starts[image], 0], self.targets)
                self.load_rows(&codes[starts[image], 0], self.codes)
                if self.coupling is not None:
                    for i in range(self.m):
                        as_scalars(self.b)[i] = scale * h[image, i] / curvature
                        for j in range(self.m):
                            as_scalars(self.A)[i * pitch + j] = (
                                scale * scale / curvature * self.coupling[i, j]
                            )

                smoothness[image] = self.compute_smoothness(&column_sums[image, 0])
                initial_objective = self.compute_objective(curvature, smoothness[image])
                for j in range(self.n_vectors):
                    self.p[j] = self.sums[j]
                self.minimize_objective(curvature)
                smoothness[image] = self.compute_smoothness(&column_sums[image, 0])
                if self.compute_objective(curvature, smoothness[image]) > initial_objective:
                    self.load_rows(&codes[starts[image], 0], self.codes)
                    smoothness[image] = self.compute_smoothness(&column_sums[image, 0])
                for patch in range(self.n_patches):
                    memcpy(
                        &codes[starts[image] + patch, 0], &self.codes[patch * self.n_vectors],
                        self.m * sizeof(double),
                    )
