// What generated kernels are written in. Nothing here traps, or is undefined for any operands.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// A vector is an array in one thread's registers, and LANES runs a statement for each element.
#define LANES(count) _Pragma("unroll") for (Index l = 0; l < count; ++l)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < count; ++i)
#define INLINE __device__ __forceinline__

template <class To, class From> INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Integers wrap. Division by zero gives zero, and an over-wide shift gives zero or the sign.

template <class T> INLINE T wrapping_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> INLINE T wrapping_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> INLINE T wrapping_mul(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> INLINE T wrapping_neg(T a) { return T(0 - u64(a)); }
template <class T> INLINE bool is_negative(T a) { return T(-1) < T(1) && i64(a) < 0; }
template <class T> INLINE bool is_minus_one(T a) { return is_negative(a) && a == T(-1); }
template <class T> INLINE T wrapping_abs(T a) { return is_negative(a) ? wrapping_neg(a) : a; }
template <class T> INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T greater(T a, T b) { return a < b ? b : a; }

template <class T> INLINE T trunc_div(T a, T b) {
  return b == 0 ? T(0) : is_minus_one(b) ? wrapping_neg(a) : T(a / b);
}
template <class T> INLINE T trunc_mod(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }
template <class T> INLINE bool rounds_up(T a, T b) {
  return trunc_mod(a, b) != 0 && is_negative(a) != is_negative(b);
}
template <class T> INLINE T floor_div(T a, T b) { return T(trunc_div(a, b) - rounds_up(a, b)); }
template <class T> INLINE T floor_mod(T a, T b) { return T(trunc_mod(a, b) + (rounds_up(a, b) ? b : 0)); }

template <class T> INLINE T shift_left(T a, T by) {
  return u64(by) < 8 * sizeof(T) ? T(u64(a) << by) : T(0);
}
template <class T> INLINE T shift_right(T a, T by) {
  return u64(by) < 8 * sizeof(T) ? T(a >> by) : is_negative(a) ? T(-1) : T(0);
}

// Floats pass NaN on, and order -0 below +0. Converted to integers they saturate.

INLINE bool has_sign(f32 a) { return bit_cast<i32>(a) < 0; }
INLINE bool has_sign(f64 a) { return bit_cast<i64>(a) < 0; }
template <class T> INLINE T minimum(T a, T b) { return a != a || a < b || (a == b && has_sign(a)) ? a : b; }
template <class T> INLINE T maximum(T a, T b) { return a != a || a > b || (a == b && has_sign(b)) ? a : b; }

template <class To, class From> INLINE To saturate(From a, To lowest, To highest) {
  // As a float, `highest` is either exact or the first value too high.
  return a != a ? To(0) : a <= From(lowest) ? lowest : a >= From(highest) ? highest : To(a);
}

// CUDA's log10 need not give whole numbers for powers of ten. Here the large term, the exponent
// times the leading bits of log10(2), is exact and comes last.
template <class T> INLINE T decimal_log(T x) {
  const f64 high = sizeof(T) == 4 ? 0x1.344p-2 : 0x1.34413509f6p-2;
  const f64 low = sizeof(T) == 4 ? 0x1.3509f8p-18 : 0x1.9fef311f12b36p-42;
  int exponent = 0;
  T mantissa = frexp(x, &exponent);
  if (mantissa < T(0.75)) mantissa *= 2, exponent -= 1;
  return exponent * T(high) + (log(mantissa) * T(0.4342944819032518) + exponent * T(low));
}

// Vectors that lie along memory move 16 bytes at a time, which must be aligned.

template <class T, int N> struct Packet {
  static constexpr int count = N * sizeof(T) < 16 ? N : 16 / sizeof(T);
  alignas(count * sizeof(T)) T lanes[count];
};

template <class T, int N> INLINE void load(T (&lanes)[N], const T *from) {
  typedef Packet<T, N> P;
  UNROLLED(p, N / P::count) {
    const P packet = ((const P *)from)[p];
    UNROLLED(l, P::count) lanes[p * P::count + l] = packet.lanes[l];
  }
}

template <class T, int N> INLINE void store(T *to, const T (&lanes)[N]) {
  typedef Packet<T, N> P;
  UNROLLED(p, N / P::count) {
    P packet;
    UNROLLED(l, P::count) packet.lanes[l] = lanes[p * P::count + l];
    ((P *)to)[p] = packet;
  }
}

template <int N, class T> INLINE bool is_aligned(const T *address) {
  return u64(address) % sizeof(Packet<T, N>) == 0;
}

template <int N> INLINE bool all_of(const bool (&lanes)[N]) {
  bool all = true;
  UNROLLED(l, N) all &= lanes[l];
  return all;
}

template <int N> INLINE bool any_of(const bool (&lanes)[N]) {
  bool any = false;
  UNROLLED(l, N) any |= lanes[l];
  return any;
}

// The value of the thread of this warp whose number differs in the bits of `distance`.
template <class T> INLINE T exchange(T value, int distance) {
  return T(__shfl_xor_sync(0xffffffffu, +value, distance));
}
