/* What is drawn. structures.py mirrors these layouts. Cameras have x right, y down and z forward. */
#pragma once
#include <stdint.h>

typedef float Vector __attribute__((ext_vector_type(4))); /* a point or a direction; or red, green, blue and alpha */
typedef float Texel __attribute__((ext_vector_type(4), aligned(4)));

typedef struct {
    float position[3], normal[3], tint[3], uv[2], layer;
    float gloss; /* below 0, the weather decides */
} Vertex;

typedef struct {
    Vertex corners[3];
} Triangle;

typedef struct { /* all that it takes to reject a triangle */
    float centre[3], radius;
    float area[3]; /* along its normal, in square metres */
} Extent;

typedef struct { /* a run of triangles and a sphere around them */
    float centre[3], radius;
    float largest_area;
    int32_t first, count;
} Cluster;

typedef struct { /* a mesh at one place */
    const Triangle *triangles;
    const Extent *extents;
    const Cluster *clusters;
    int32_t cluster_count;
    int32_t owner; /* what `draw_truth` writes for its pixels */
    float world_from_mesh[3][4];
    float paint[3]; /* for its black triangles */
    float padding;
} Instance;

typedef struct {
    float camera_from_world[3][4];
    float focal[2], centre[2]; /* in pixels, with the image's top left corner at (0, 0) */
    float near, far;
    int32_t width, height;
} Camera;

typedef struct {
    float toward_sun[3], sunlight[3], ambient[3], zenith[3], horizon[3];
    float cloud, wetness, visibility, saturation, vignette;
    int32_t texture_size, cloud_layer, padding;
    const Texel *textures; /* for each layer, its mipmaps from the largest to one texel */
    const float *shadows;  /* the depth that `sun` sees; null where nothing casts shadows */
    Camera sun;
} Lighting;

#define INLINE static inline __attribute__((always_inline))

INLINE Vector load(const float *values) { return (Vector){values[0], values[1], values[2], 0}; }
INLINE float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
INLINE Vector cross(Vector a, Vector b) { return a.yzxw * b.zxyw - a.zxyw * b.yzxw; }
INLINE Vector mix(Vector a, Vector b, float share) { return a + (b - a) * share; }
INLINE float min(float a, float b) { return a < b ? a : b; }
INLINE float max(float a, float b) { return a > b ? a : b; }

typedef struct { /* a rigid transform, by its columns */
    Vector x, y, z, origin;
} Transform;

INLINE Transform transform_of(const float rows[3][4]) {
    Vector columns[4];
    for (int column = 0; column < 4; column++)
        columns[column] = (Vector){rows[0][column], rows[1][column], rows[2][column], 0};
    return (Transform){columns[0], columns[1], columns[2], columns[3]};
}

INLINE Vector turned(const Transform *by, Vector v) { return by->x * v.x + by->y * v.y + by->z * v.z; }
INLINE Vector moved(const Transform *by, Vector point) { return turned(by, point) + by->origin; }

INLINE Transform inverted(const Transform *t) {
    Transform inverse = {{t->x.x, t->y.x, t->z.x, 0}, {t->x.y, t->y.y, t->z.y, 0}, {t->x.z, t->y.z, t->z.z, 0}};
    inverse.origin = -turned(&inverse, t->origin);
    return inverse;
}

INLINE Transform composed(const Transform *outer, const Transform *inner) {
    return (Transform){turned(outer, inner->x), turned(outer, inner->y), turned(outer, inner->z),
                       moved(outer, inner->origin)};
}
