/* The entry points. Each draws `frames` pictures, with one camera and `count` instances for each.
 *
 * Only IEEE arithmetic is used, and no library, so every CPU draws the same pixels.
 */
#include "shading.h"

#define EXPORT __attribute__((visibility("default")))

INLINE int64_t padded(int64_t samples) { return (samples + 7) / 8 * 8; }

/* Room for `scale` by `scale` samples in each pixel. Materials follow the faces. */
static Samples samples_in(char *scratch, const Camera *camera, int scale) {
    Samples samples = {.width = padded(scale * camera->width), .height = padded(scale * camera->height)};
    for (int axis = 0; axis < 2; axis++) {
        samples.focal[axis] = scale * camera->focal[axis];
        samples.centre[axis] = scale * camera->centre[axis] - 0.5f;
    }
    samples.nearness = (float *)scratch;
    samples.faces_seen = (int32_t *)(samples.nearness + samples.width * samples.height);
    samples.faces = (Face *)(samples.faces_seen + samples.width * samples.height);
    return samples;
}

/* The bytes of scratch that a call needs, which must be aligned to 16. */
EXPORT int64_t scratch_size(int64_t height, int64_t width, int64_t triangles) {
    return padded(2 * height) * padded(2 * width) * (sizeof(float) + sizeof(int32_t)) +
           (triangles + 1) * (sizeof(Face) + sizeof(Material));
}

typedef struct { /* one picture while it is shaded, in blocks of four by two pixels */
    Samples samples;
    const Camera *camera;
    const Lighting *light;
    Transform world_from_camera, sun_from_world;
    Material *materials;
    int material_count;
} Picture;

static const Floats8 COLUMNS = {0, 1, 2, 3, 0, 1, 2, 3}, ROWS = {0, 0, 0, 0, 1, 1, 1, 1};

INLINE Rays rays_of_block(const Picture *picture, int x, int y) {
    const Camera *camera = picture->camera;
    const Floats8 right = (COLUMNS + (x + 0.5f - camera->centre[0])) * (1 / camera->focal[0]);
    const Floats8 down = (ROWS + (y + 0.5f - camera->centre[1])) * (1 / camera->focal[1]);
    const Floats8 length = __builtin_elementwise_sqrt(right * right + down * down + 1);
    const Vectors8 through = turned8(&picture->world_from_camera, (Vectors8){right, down, 1});
    return (Rays){picture->world_from_camera.origin, scaled(through, 1 / length), length};
}

/* Each pixel has four samples, and each face among them is shaded once, in the middle of those that see it. */
INLINE Vectors8 shade_block(Picture *picture, const Rays *rays, int x, int y) {
    const Samples *samples = &picture->samples;
    Ints8 seen[4]; /* each pixel's top left sample, then its top right, bottom left and bottom right ones */
    for (int row = 0; row < 2; row++) {
        const int32_t *start = samples->faces_seen + (2 * y + row) * samples->width + 2 * x;
        const Ints8 upper = *(const Ints8 *)start, lower = *(const Ints8 *)(start + 2 * samples->width);
        seen[2 * row] = __builtin_shufflevector(upper, lower, 0, 2, 4, 6, 8, 10, 12, 14);
        seen[2 * row + 1] = __builtin_shufflevector(upper, lower, 1, 3, 5, 7, 9, 11, 13, 15);
    }
    Vectors8 total = spread(0);
    for (uint32_t waiting = ~0u; waiting;) {
        const int32_t id = ((const int32_t *)seen)[__builtin_ctz(waiting)];
        Ints8 same[4];
        for (int sample = 0; sample < 4; sample++) {
            same[sample] = seen[sample] == id;
            waiting &= ~(lanes_of(same[sample]) << 8 * sample);
        }
        const Floats8 count = -TO_FLOATS(same[0] + same[1] + same[2] + same[3]);
        const unsigned wanted = lanes_of(count > 0);
        if (id == SKY) {
            total = sum(total, scaled(sky_colour(picture->light, rays->direction, samples->focal[0], wanted), count));
            continue;
        }
        Face *face = &samples->faces[id];
        if (face->material < 0) {
            face->material = picture->material_count++;
            picture->materials[face->material] = material_of(face, picture->light);
        }
        const Floats8 each = 1 / max8(count, 1);
        const Vectors8 places = {2 * (COLUMNS + (float)x) - TO_FLOATS(same[1] + same[3]) * each,
                                 2 * (ROWS + (float)y) - TO_FLOATS(same[2] + same[3]) * each, 1};
        const Vectors8 colour = surface_colour(face, &picture->materials[face->material], picture->light,
                                               &picture->sun_from_world, rays, places, wanted);
        total = sum(total, scaled(colour, count));
    }
    return scaled(total, 0.25f);
}

static void shade(Picture *picture, uint8_t *pixels) {
    const int width = picture->camera->width, height = picture->camera->height;
    for (int y = 0; y < height; y += 2)
        for (int x = 0; x < width; x += 4) {
            const Rays rays = rays_of_block(picture, x, y);
            Vectors8 colour = shade_block(picture, &rays, x, y);
            const Floats8 grey = dot8(colour, (Vector){0.3f, 0.59f, 0.11f, 0});
            const Floats8 off_axis = 1 - 1 / (rays.length * rays.length);
            colour = mix8((Vectors8){grey, grey, grey}, colour, picture->light->saturation);
            colour = scaled(colour, 255 * (1 - 2 * picture->light->vignette * off_axis));
            const Ints8 packed = TO_INTS(clamp8(colour.x, 0, 255) + 0.5f) |
                                 TO_INTS(clamp8(colour.y, 0, 255) + 0.5f) << 8 |
                                 TO_INTS(clamp8(colour.z, 0, 255) + 0.5f) << 16;
            for (int lane = 0; lane < 8; lane++) {
                const int column = x + lane % 4, row = y + lane / 4;
                const int32_t bytes = packed[lane];
                if (column < width && row < height) __builtin_memcpy(pixels + 3 * (row * width + column), &bytes, 3);
            }
        }
}

EXPORT void draw_colours(int frames, const Camera *cameras, int count, const Instance *instances, char *scratch,
                         const Lighting *light, uint8_t *pixels) {
    for (int64_t frame = 0; frame < frames; frame++) {
        const Camera *camera = &cameras[frame];
        const Transform camera_from_world = transform_of(camera->camera_from_world);
        Picture picture = {samples_in(scratch, camera, 2), camera, light, inverted(&camera_from_world),
                           transform_of(light->sun.camera_from_world)};
        find_faces(&picture.samples, camera, instances + frame * count, count);
        picture.materials = (Material *)(picture.samples.faces + picture.samples.face_count);
        shade(&picture, pixels + 3 * frame * camera->width * camera->height);
    }
}

/* At each pixel's centre, the depth and the instance's owner; for the sky, infinity and 0. */
EXPORT void draw_truth(int frames, const Camera *cameras, int count, const Instance *instances, char *scratch,
                       float *depth, int32_t *owners) {
    for (int64_t frame = 0; frame < frames; frame++) {
        const Camera *camera = &cameras[frame];
        Samples samples = samples_in(scratch, camera, 1);
        find_faces(&samples, camera, instances + frame * count, count);
        for (int y = 0; y < camera->height; y++)
            for (int x = 0; x < camera->width; x++) {
                const int32_t id = samples.faces_seen[y * samples.width + x];
                *depth++ = id == SKY ? __builtin_inff() : 1 / samples.nearness[y * samples.width + x];
                *owners++ = id == SKY ? 0 : samples.faces[id].instance->owner;
            }
    }
}
