/* Arithmetic on eight samples or pixels at once. */
#pragma once
#include "scene.h"

typedef float Floats8 __attribute__((ext_vector_type(8), aligned(4)));
typedef int32_t Ints8 __attribute__((ext_vector_type(8), aligned(4))); /* a comparison gives -1 where it holds */

typedef struct { /* eight directions, points or colours */
    Floats8 x, y, z;
} Vectors8;

static const Floats8 COUNTING = {0, 1, 2, 3, 4, 5, 6, 7};

/* Through memory, which is faster than a shuffle where the lane is not a constant. */
#define LANE(values, lane) (((const __typeof__((values)[0]) *)&(values))[lane])
#define TO_FLOATS(values) __builtin_convertvector(values, Floats8)
#define TO_INTS(values) __builtin_convertvector(values, Ints8)

INLINE Floats8 min8(Floats8 a, Floats8 b) { return a < b ? a : b; }
INLINE Floats8 max8(Floats8 a, Floats8 b) { return a > b ? a : b; }
INLINE Floats8 clamp8(Floats8 values, float low, float high) { return min8(max8(values, low), high); }
INLINE Floats8 to_the_fourth(Floats8 values) { return (values * values) * (values * values); }
INLINE Ints8 rounded_down(Floats8 values) { return TO_INTS(values) + (TO_FLOATS(TO_INTS(values)) > values); }

INLINE Vectors8 spread(Vector v) { return (Vectors8){v.x, v.y, v.z}; }
INLINE Vectors8 sum(Vectors8 a, Vectors8 b) { return (Vectors8){a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE Vectors8 product(Vectors8 a, Vectors8 b) { return (Vectors8){a.x * b.x, a.y * b.y, a.z * b.z}; }
INLINE Vectors8 scaled(Vectors8 a, Floats8 by) { return product(a, (Vectors8){by, by, by}); }
INLINE Vectors8 mix8(Vectors8 a, Vectors8 b, Floats8 share) { return sum(scaled(a, 1 - share), scaled(b, share)); }
INLINE Floats8 dot8(Vectors8 a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

INLINE Vectors8 turned8(const Transform *by, Vectors8 v) {
    return sum(sum(scaled(spread(by->x), v.x), scaled(spread(by->y), v.y)), scaled(spread(by->z), v.z));
}

/* A bit for each lane in which a comparison holds. */
INLINE unsigned lanes_of(Ints8 holds) {
    typedef _Bool Bits __attribute__((ext_vector_type(8)));
    return __builtin_bit_cast(uint8_t, __builtin_convertvector(holds, Bits));
}
