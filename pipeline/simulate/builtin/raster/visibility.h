/* Which triangle each sample of a picture sees.
 *
 * Corners are kept as (x * z, y * z, z) of their samples' coordinates. An edge is then a plane through the eye, and a
 * triangle that reaches behind the camera needs no clipping (Olano and Greer, 1997).
 */
#pragma once
#include "wide.h"

#define SMALLEST_TRIANGLE 0.3f /* pixels; smaller ones are not drawn */
#define MOST_IN_CLUSTER 24
#define SKY (-1)

typedef struct {     /* a triangle as one camera sees it */
    Vector edges[3]; /* edges[i] . (x, y, 1) is corner i's weight, before dividing by the sum */
    Vector nearness; /* nearness . (x, y, 1) is 1 / z */
    const Triangle *triangle;
    const Instance *instance;
    int32_t material; /* its place among the materials, or -1 until it is first shaded */
} Face;

typedef struct {           /* sample (x, y) is at the whole coordinates (x, y) */
    int32_t width, height; /* multiples of 8 */
    float focal[2], centre[2];
    float *nearness;
    int32_t *faces_seen;
    Face *faces;
    int32_t face_count;
} Samples;

INLINE Vector projected(const Samples *samples, Vector point) {
    return point * (Vector){samples->focal[0], samples->focal[1], 1, 0} +
           point.z * (Vector){samples->centre[0], samples->centre[1], 0, 0};
}

INLINE int rounded_up(float value) { return (int)value + ((int)value < value); }

INLINE void extend(Vector *low, Vector *high, Vector point) {
    *low = point < *low ? point : *low;
    *high = point > *high ? point : *high;
}

/* The rows in which the triangle's part beyond `near` may cover a sample. False if it misses all rows or columns. */
INLINE int find_rows(const Samples *samples, const Vector corners[3], float near, int *first, int *last) {
    Vector low = 1e9f, high = -1e9f;
    for (int index = 0; index < 3; index++) {
        Vector here = corners[index], next = corners[(index + 1) % 3];
        if (here.z >= near) extend(&low, &high, here / here.z);
        if ((here.z >= near) != (next.z >= near))
            extend(&low, &high, mix(here, next, (near - here.z) / (next.z - here.z)) / near);
    }
    if (high.x < 0 || high.y < 0 || rounded_up(max(low.x, 0)) > min(high.x, samples->width - 1)) return 0;
    *first = rounded_up(max(low.y, 0));
    *last = (int)min(high.y, samples->height - 1);
    return *first <= *last;
}

/* True if the face is now the nearest at some sample. */
INLINE int fill(Samples *samples, const Face *face, int first_row, int last_row, float near) {
    /* Each edge bounds every row from the left or from the right, at x = slope * y + offset. */
    Vector across = {face->edges[0].x, face->edges[1].x, face->edges[2].x, 1};
    Vector down = {face->edges[0].y, face->edges[1].y, face->edges[2].y, 0};
    Vector constant = {face->edges[0].z, face->edges[1].z, face->edges[2].z, 0};
    across = across == 0 ? (Vector)1e-20f : across;
    const Vector slope = -down / across, offset = -constant / across;
    /* Copies, which the compiler can keep in registers while samples are written. */
    const int width = samples->width;
    const Vector plane = face->nearness;
    float *const all_nearness = samples->nearness;
    int32_t *const all_ids = samples->faces_seen;
    const float limit = 1 / near;
    const int32_t id = samples->face_count;
    Ints8 any = 0;
    for (int top = first_row; top <= last_row; top += 8) {
        const Floats8 rows = COUNTING + (float)top;
        Floats8 lefts = 0, rights = width;
        for (int edge = 0; edge < 3; edge++) {
            const Floats8 bounds = slope[edge] * rows + offset[edge];
            const Ints8 on_the_left = (Floats8)across[edge] > 0;
            lefts = on_the_left ? max8(bounds, lefts) : lefts;
            rights = on_the_left ? rights : min8(bounds, rights);
        }
        const Ints8 begins = -rounded_down(-min8(lefts, width)), ends = -rounded_down(-max8(rights, 0));
        const Floats8 starts = plane.y * rows + plane.z;
        for (unsigned filled = lanes_of((begins < ends) & (rows <= (float)last_row)); filled; filled &= filled - 1) {
            const int row = __builtin_ctz(filled), begin = LANE(begins, row), end = LANE(ends, row);
            const float start = LANE(starts, row);
            Floats8 *nearest = (Floats8 *)(all_nearness + (top + row) * width);
            Ints8 *ids = (Ints8 *)(all_ids + (top + row) * width);
#pragma nounroll
            for (int group = begin >> 3; 8 * group < end; group++) {
                const Ints8 columns = TO_INTS(COUNTING) + 8 * group;
                const Floats8 here = plane.x * TO_FLOATS(columns) + start;
                const Ints8 wins = (columns >= begin) & (columns < end) & (here > nearest[group]) & (here < limit);
                nearest[group] = wins ? here : nearest[group];
                ids[group] = wins ? (Ints8)id : ids[group];
                any |= wins;
            }
        }
    }
    return lanes_of(any) != 0;
}

INLINE void add_triangle(Samples *samples, const Instance *instance, const Triangle *triangle,
                         const Transform *camera_from_mesh, float near) {
    Vector points[3], corners[3];
    for (int index = 0; index < 3; index++) {
        points[index] = moved(camera_from_mesh, load(triangle->corners[index].position));
        corners[index] = projected(samples, points[index]);
    }
    int first_row, last_row;
    if (!find_rows(samples, corners, near, &first_row, &last_row)) return;
    Vector normal = cross(corners[1] - corners[0], corners[2] - corners[0]);
    float volume = dot(normal, corners[0]);
    if (!(volume < 0)) return; /* it faces away */

    Face *face = &samples->faces[samples->face_count];
    /* Two triangles get exactly opposite numbers for the edge that they share, so no sample falls between them. */
    for (int index = 0; index < 3; index++)
        face->edges[index] = cross(corners[(index + 2) % 3], corners[(index + 1) % 3]);
    face->nearness = normal / volume;
    face->triangle = triangle;
    face->instance = instance;
    face->material = -1;
    samples->face_count += fill(samples, face, first_row, last_row, near);
}

typedef struct { /* the inward normals of the four planes around a view, one plane to a lane */
    Vector x, y, z;
} Frustum;

INLINE Frustum frustum_of(const Camera *camera) {
    Vector x = {camera->focal[0], -camera->focal[0], 0, 0}, y = {0, 0, camera->focal[1], -camera->focal[1]};
    Vector z = {camera->centre[0], camera->width - camera->centre[0], camera->centre[1],
                camera->height - camera->centre[1]};
    Vector length = __builtin_elementwise_sqrt(x * x + y * y + z * z);
    return (Frustum){x / length, y / length, z / length};
}

INLINE int in_view(const Frustum *frustum, Vector centre, float radius) {
    Vector inside = frustum->x * centre.x + frustum->y * centre.y + frustum->z * centre.z;
    return min(min(inside.x, inside.y), min(inside.z, inside.w)) > -radius;
}

INLINE int large_enough(const Extent *extent, Vector eye, float focal) {
    Vector toward_eye = eye - load(extent->centre);
    float distance = max(__builtin_sqrtf(dot(toward_eye, toward_eye)) - extent->radius, 1);
    return dot(toward_eye, load(extent->area)) * focal * focal > SMALLEST_TRIANGLE * distance * distance * distance;
}

static void find_faces(Samples *samples, const Camera *camera, const Instance *instances, int count) {
    for (int index = 0; index < samples->width * samples->height; index++) {
        samples->nearness[index] = 1 / camera->far;
        samples->faces_seen[index] = SKY;
    }
    samples->face_count = 0;
    const Frustum frustum = frustum_of(camera);
    const Transform camera_from_world = transform_of(camera->camera_from_world);
    for (const Instance *instance = instances; instance < instances + count; instance++) {
        const Transform world_from_mesh = transform_of(instance->world_from_mesh);
        const Transform camera_from_mesh = composed(&camera_from_world, &world_from_mesh);
        const Vector eye = inverted(&camera_from_mesh).origin;
        for (const Cluster *cluster = instance->clusters; cluster < instance->clusters + instance->cluster_count;
             cluster++) {
            const Vector centre = moved(&camera_from_mesh, load(cluster->centre));
            const float distance = max(__builtin_sqrtf(dot(centre, centre)) - cluster->radius, 0);
            const float most_pixels = cluster->largest_area * camera->focal[0] * camera->focal[0];
            if (!(in_view(&frustum, centre, cluster->radius) & (most_pixels > SMALLEST_TRIANGLE * distance * distance)))
                continue;
            /* A list without branches, which the CPU could not predict. */
            int32_t chosen[MOST_IN_CLUSTER], chosen_count = 0;
            for (int index = cluster->first; index < cluster->first + cluster->count; index++) {
                chosen[chosen_count] = index;
                chosen_count += large_enough(&instance->extents[index], eye, camera->focal[0]);
            }
            for (int index = 0; index < chosen_count; index++)
                add_triangle(samples, instance, &instance->triangles[chosen[index]], &camera_from_mesh, camera->near);
        }
    }
}
