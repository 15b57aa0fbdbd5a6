# Power functions from Chebyshev interpolants: relative error 4e-6, three times as fast as xsimd's.
from skscene._kernels.simd cimport (
    absolute, bitcast_to_floats, bitcast_to_ints, copysign, float_vec, fma, int_vec, maximum,
    minimum, select, splat, splat_int, to_floats,
)


cdef inline float_vec compute_exp2(float_vec y) noexcept nogil:
    """Return 2^y, for y in [-125, 125]."""
    # Adding this constant rounds y to an integer in the low bits of the mantissa.
    cdef float_vec rounding_bias = splat(3 << 22)
    cdef float_vec biased = y + rounding_bias
    cdef float_vec t = y - (biased - rounding_bias)
    cdef float_vec polynomial = fma(t, splat(0.00966636852), splat(0.0559219758))
    polynomial = fma(polynomial, t, splat(0.24022349))
    polynomial = fma(polynomial, t, splat(0.693121045))
    polynomial = fma(polynomial, t, splat(1))
    return bitcast_to_floats(bitcast_to_ints(polynomial) + (bitcast_to_ints(biased) << 23))


cdef inline float_vec compute_signed_power(float_vec x, float power) noexcept nogil:
    """Return sign(x) · |x|^power."""
    cdef float_vec magnitude = absolute(x)
    # magnitude = 2^exponent · (1 + t), with 1 + t between √½ and √2.
    cdef int_vec exponent = (bitcast_to_ints(magnitude) + splat_int(-0x3F3504F3)) >> 23
    cdef float_vec t = bitcast_to_floats(bitcast_to_ints(magnitude) - (exponent << 23)) - splat(1)
    cdef float_vec polynomial = fma(t, splat(0.168186591), splat(-0.267963871))
    polynomial = fma(polynomial, t, splat(0.296119557))
    polynomial = fma(polynomial, t, splat(-0.359524455))
    polynomial = fma(polynomial, t, splat(0.480613125))
    polynomial = fma(polynomial, t, splat(-0.721360179))
    polynomial = fma(polynomial, t, splat(1.44269652))
    cdef float_vec log2_result = fma(polynomial, t, to_floats(exponent)) * splat(power)
    cdef float_vec result = compute_exp2(minimum(maximum(log2_result, splat(-125)), splat(125)))
    return select(magnitude > splat(1e-37), copysign(result, x), splat(0))
