"""The algorithms that train a head. They import scikit-learn only when they run."""

from skscene.classifier._solvers.base import Solver
from skscene.classifier._solvers.ridge import RidgeSolver, StreamingRidgeSolver
from skscene.classifier._solvers.svm import LiblinearSolver, LibsvmSolver, SgdSolver

# The solver for each value of the parameter `svm`.
SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver
    for solver in (LibsvmSolver, LiblinearSolver, SgdSolver, RidgeSolver, StreamingRidgeSolver)
}
