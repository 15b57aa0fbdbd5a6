# Declarations of the xsimd subset that the kernels use. Compiler flags determine the vector width.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t
from libcpp.bit cimport countr_zero, popcount


cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    typedef xsimd::make_sized_batch_t<
        float, (xsimd::batch<float>::size < 8 ? xsimd::batch<float>::size : 8)> skscene_tile;
    // sums + a₀b₀ + a₁b₁, for the two 16-bit halves of each lane. xsimd has no such operation.
    static inline xsimd::batch<int32_t> skscene_add_pair_products(
        xsimd::batch<int32_t> sums, xsimd::batch<int32_t> a, xsimd::batch<int32_t> b) {
    #if XSIMD_WITH_AVX512BW
        __m512i result = _mm512_add_epi32(sums, _mm512_madd_epi16(a, b));
    #elif XSIMD_WITH_AVX2
        __m256i result = _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
    #elif XSIMD_WITH_SSE2 && !XSIMD_WITH_AVX
        __m128i result = _mm_add_epi32(sums, _mm_madd_epi16(a, b));
    #else
        auto result = sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
    #endif
    #if XSIMD_WITH_AVX2 && defined(__GNUC__)
        __asm__("" : "+v"(result));  // otherwise GCC keeps each running sum in two registers
    #endif
        return result;
    }
    #ifdef __GNUC__
    #define SKSCENE_INLINED_VOID __attribute__((always_inline)) void
    #define skscene_prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define SKSCENE_INLINED_VOID void
    #define skscene_prefetch(address)
    #endif

    inline xsimd::batch<uint16_t> skscene_multiply_byte_pairs(
            xsimd::batch<uint16_t> a, xsimd::batch<uint16_t> b) {
    #if XSIMD_WITH_AVX512BW
        return _mm512_maddubs_epi16(a, b);
    #elif XSIMD_WITH_AVX2
        return _mm256_maddubs_epi16(a, b);
    #else
        auto signed_b = xsimd::bitwise_cast<int16_t>(b);
        return (a & uint16_t(255)) * xsimd::bitwise_cast<uint16_t>((signed_b << 8) >> 8)
            + (a >> 8) * xsimd::bitwise_cast<uint16_t>(signed_b >> 8);
    #endif
    }
    """
    # A void return type that forces inlining, to specialize a function for constant arguments.
    ctypedef void inlined_void "SKSCENE_INLINED_VOID"
    void prefetch_line "skscene_prefetch"(const void*)

    enum:
        LANES "((Py_ssize_t) xsimd::batch<float>::size)"
        DOUBLE_LANES "((Py_ssize_t) xsimd::batch<double>::size)"
        BYTE_LANES "((Py_ssize_t) xsimd::batch<uint8_t>::size)"
        # xsimd transposes in registers up to 8 × 8.
        TILE "((Py_ssize_t) skscene_tile::size)"
        # Row count of an accumulator block that is two vectors wide and fills half the registers.
        BLOCK_ROWS "((Py_ssize_t) (xsimd::batch<float>::size == 16 ? 8 : 4))"

    cppclass float_mask "xsimd::batch_bool<float>":
        float_mask operator&(float_mask)
        uint64_t mask()

    cppclass double_mask "xsimd::batch_bool<double>":
        pass

    cppclass int_mask "xsimd::batch_bool<int32_t>":
        uint64_t mask()

    cppclass byte_mask "xsimd::batch_bool<uint8_t>":
        uint64_t mask()

    cppclass float_vec "xsimd::batch<float>":
        float_vec operator+(float_vec)
        float_vec operator-(float_vec)
        float_vec operator*(float_vec)
        float_vec operator/(float_vec)
        float_mask operator<(float_vec)
        float_mask operator<=(float_vec)
        float_mask operator>(float_vec)

    cppclass double_vec "xsimd::batch<double>":
        double_vec operator+(double_vec)
        double_vec operator-(double_vec)
        double_vec operator*(double_vec)
        double_mask operator>(double_vec)

    cppclass int_vec "xsimd::batch<int32_t>":
        int_vec operator+(int_vec)
        int_vec operator-(int_vec)
        int_vec operator*(int_vec)
        int_vec operator&(int_vec)
        int_vec operator|(int_vec)
        int_vec operator^(int_vec)
        int_vec operator<<(int)
        int_vec operator>>(int)
        int_mask operator<(int_vec)
        int_mask operator==(int_vec)

    cppclass short_vec "xsimd::batch<uint16_t>":
        short_vec operator+(short_vec)

    cppclass byte_vec "xsimd::batch<uint8_t>":
        byte_vec operator+(byte_vec)
        byte_mask operator==(byte_vec)

    cppclass tile "skscene_tile":
        tile operator+(tile)
        tile operator-(tile)
        tile operator*(tile)

    float_vec splat "xsimd::batch<float>"(float)
    tile splat_tile "skscene_tile"(float)
    double_vec splat_double "xsimd::batch<double>"(double)
    int_vec splat_int "xsimd::batch<int32_t>"(int32_t)
    byte_vec splat_byte "xsimd::batch<uint8_t>"(uint8_t)
    short_vec splat_short "xsimd::batch<uint16_t>"(uint16_t)

    float_vec load "xsimd::load_unaligned"(const float*)
    int_vec load_ints "xsimd::load_unaligned"(const int32_t*)
    tile load_tile "skscene_tile::load_unaligned"(const float*)
    void store "xsimd::store_unaligned"(float*, float_vec)
    void store_ints "xsimd::store_unaligned"(int32_t*, int_vec)
    void store_tile "xsimd::store_unaligned"(float*, tile)
    void transpose "xsimd::transpose"(tile*, tile*)

    float_vec minimum "xsimd::min"(float_vec, float_vec)
    float_vec maximum "xsimd::max"(float_vec, float_vec)
    int_vec maximum_ints "xsimd::max"(int_vec, int_vec)
    byte_vec minimum_bytes "xsimd::min"(byte_vec, byte_vec)
    double_vec maximum_doubles "xsimd::max"(double_vec, double_vec)
    float_vec fma "xsimd::fma"(float_vec, float_vec, float_vec)
    float_vec absolute "xsimd::abs"(float_vec)
    float_vec square_root "xsimd::sqrt"(float_vec)
    float_vec exp "xsimd::exp"(float_vec)
    float_vec log "xsimd::log"(float_vec)
    int_vec add_pair_products "skscene_add_pair_products"(int_vec, int_vec, int_vec)
    float_vec zip_low "xsimd::zip_lo"(float_vec, float_vec)
    float_vec zip_high "xsimd::zip_hi"(float_vec, float_vec)
    float_vec floor "xsimd::floor"(float_vec)
    float_vec copysign "xsimd::copysign"(float_vec, float_vec)
    float_vec select "xsimd::select"(float_mask, float_vec, float_vec)
    double_vec select_doubles "xsimd::select"(double_mask, double_vec, double_vec)
    int_vec select_ints "xsimd::select"(int_mask, int_vec, int_vec)
    int_vec increment_if "xsimd::incr_if"(int_vec, int_mask)
    byte_vec saturating_add_bytes "xsimd::sadd"(byte_vec, byte_vec)
    byte_vec saturating_sub_bytes "xsimd::ssub"(byte_vec, byte_vec)
    short_vec saturating_sub_shorts "xsimd::ssub"(short_vec, short_vec)
    byte_vec average_bytes "xsimd::avgr"(byte_vec, byte_vec)
    # Per lane, the dot product of two unsigned with two signed bytes. It must fit in 16 bits.
    short_vec multiply_byte_pairs "skscene_multiply_byte_pairs"(short_vec, short_vec)

    float reduce_add "xsimd::reduce_add"(float_vec)
    double reduce_add_doubles "xsimd::reduce_add"(double_vec)
    float reduce_min "xsimd::reduce_min"(float_vec)
    float reduce_max "xsimd::reduce_max"(float_vec)
    int32_t reduce_min_ints "xsimd::reduce_min"(int_vec)

    int_vec truncate_to_ints "xsimd::to_int"(float_vec)
    int_vec round_to_ints "xsimd::nearbyint_as_int"(float_vec)
    float_vec to_floats "xsimd::to_float"(int_vec)
    int_vec bitcast_to_ints "xsimd::bitwise_cast<int32_t>"(float_vec)
    int_vec bitcast_shorts_to_ints "xsimd::bitwise_cast<int32_t>"(short_vec)
    int_vec bitcast_bytes_to_ints "xsimd::bitwise_cast<int32_t>"(byte_vec)
    float_vec bitcast_to_floats "xsimd::bitwise_cast<float>"(int_vec)
    short_vec bitcast_to_shorts "xsimd::bitwise_cast<uint16_t>"(int_vec)
    byte_vec bitcast_to_bytes "xsimd::bitwise_cast<uint8_t>"(int_vec)


cdef inline Py_ssize_t count_blocks(Py_ssize_t count, Py_ssize_t block_size) noexcept nogil:
    """Return `count` / `block_size`, rounded up."""
    return (count + block_size - 1) // block_size


cdef inline inlined_void prefetch(const float* values, Py_ssize_t count) noexcept nogil:
    """Prefetch `count` values into the cache."""
    cdef Py_ssize_t i
    for i in range(0, count, 16):
        prefetch_line(values + i)


cdef inline float_vec load_partial(const float* values, Py_ssize_t count) noexcept nogil:
    """Load at most `count` values, and zero the remaining lanes."""
    cdef float padded[LANES]
    cdef Py_ssize_t lane
    if count >= LANES:
        return load(values)
    for lane in range(LANES):
        padded[lane] = values[lane] if lane < count else 0
    return load(padded)


cdef inline void store_partial(float* out, float_vec values, Py_ssize_t count) noexcept nogil:
    """Store at most `count` lanes."""
    cdef float padded[LANES]
    cdef Py_ssize_t lane
    if count >= LANES:
        store(out, values)
        return
    store(padded, values)
    for lane in range(LANES):
        if lane < count:
            out[lane] = padded[lane]


cdef inline void load_row(const float* values, Py_ssize_t count, float_vec* out) noexcept nogil:
    """Copy `count` values into vectors, and pad the last vector with zeros."""
    cdef Py_ssize_t i, n_full = count // LANES
    for i in range(n_full):
        out[i] = load(values + i * LANES)
    if n_full * LANES < count:
        out[n_full] = load_partial(values + n_full * LANES, count - n_full * LANES)


cdef inline void store_horizontal_sums(float* out, const float_vec* vectors) noexcept nogil:
    """Set out[i] to the sum of the lanes of vectors[i], for LANES vectors.

    xsimd::haddp is not used: in xsimd 14.1 its AVX-512 version returns the sums out of order.
    """
    cdef tile tiles[TILE]
    cdef Py_ssize_t group, chunk, i
    cdef const float* values
    for group in range(LANES // TILE):
        for i in range(TILE):
            values = <const float*> (vectors + group * TILE + i)
            tiles[i] = load_tile(values)
            for chunk in range(1, LANES // TILE):
                tiles[i] = tiles[i] + load_tile(values + chunk * TILE)
        transpose(tiles, tiles + TILE)
        for i in range(TILE // 2):
            tiles[i] = tiles[i] + tiles[i + TILE // 2]
        for i in range(1, TILE // 2):
            tiles[0] = tiles[0] + tiles[i]
        store_tile(out + group * TILE, tiles[0])


cdef inline float_vec make_lane_indices() noexcept nogil:
    cdef float indices[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        indices[lane] = lane
    return load(indices)


cdef inline Py_ssize_t list_set_bits(uint64_t mask, int32_t offset, int32_t* out) noexcept nogil:
    """Write `offset` + i to `out` for each set bit i of `mask`, and return the bit count.

    Entries are written four at a time, which avoids most unpredictable branches, so up to 4
    entries past the end are overwritten.
    """
    cdef Py_ssize_t count = popcount(mask), i
    cdef volatile int32_t* entries = out  # volatile prevents vectorization, which is slower
    while True:
        for i in range(4):
            entries[i] = offset + countr_zero(mask | <uint64_t> 1 << 63)
            mask &= mask - 1
        if mask == 0:
            return count
        entries += 4
