/* The colour of a face, or of the sky, in eight pixels at once. */
#pragma once
#include "visibility.h"

#define FOOTPRINT 1.3f   /* samples across the patch of texture that one look-up averages */
#define SHADOW_LIFT 0.4f /* metres off a surface, so that it does not shade itself */

typedef struct { /* what is the same all over one face */
    Vector u, v; /* u . (x, y, 1) is the texture coordinate in texels, divided by z */
    Vector tint, ambient, direct, normal;
    const Texel *texture; /* null for a plain surface */
    float shine;
} Material;

typedef struct {
    Vector eye;
    Vectors8 direction; /* in the world, of length 1 */
    Floats8 length;     /* metres along it for each metre of depth */
} Rays;

typedef struct {
    Vectors8 colour;
    Floats8 alpha;
} Texels8;

typedef struct { /* the four texels around each of eight places */
    Ints8 index[4];
    Floats8 weight[4];
} Taps;

INLINE int texels_from(int size) { return (4 * size * size - 1) / 3; } /* in this mipmap and all smaller ones */

INLINE Taps bilinear(int largest_size, Ints8 level, Floats8 u, Floats8 v, Floats8 share) {
    const Ints8 size = (Ints8)largest_size >> level, wrap = size - 1;
    const Ints8 start = texels_from(largest_size) - ((4 * size * size - 1) & 0x55555555); /* a third of 4^n - 1 */
    const Floats8 scale = TO_FLOATS(size) * (1.0f / largest_size), x = u * scale - 0.5f, y = v * scale - 0.5f;
    const Ints8 column = rounded_down(x), row = rounded_down(y);
    const Ints8 left = column & wrap, right = (column + 1) & wrap;
    const Ints8 upper = start + (row & wrap) * size, lower = start + ((row + 1) & wrap) * size;
    const Floats8 across = x - TO_FLOATS(column), below = (y - TO_FLOATS(row)) * share, above = share - below;
    return (Taps){{upper + left, upper + right, lower + left, lower + right},
                  {above * (1 - across), above * across, below * (1 - across), below * across}};
}

/* `area` is the square of the footprint's longer side, in texels. Only the `wanted` lanes are looked up. */
INLINE Texels8 trilinear(const Texel *texture, int size, Floats8 u, Floats8 v, Floats8 area, unsigned wanted) {
    /* A float's bits are its base-2 logarithm, to within 0.09. */
    const Floats8 logarithm = TO_FLOATS(__builtin_bit_cast(Ints8, area)) * (1.0f / (1 << 23)) - 127;
    const Floats8 level = clamp8(logarithm / 2, 0, __builtin_ctz(size) - 0.001f);
    const Ints8 finer = TO_INTS(level);
    const Floats8 coarse_share = level - TO_FLOATS(finer);
    u = clamp8(u, -1e8f, 1e8f);
    v = clamp8(v, -1e8f, 1e8f);
    const Taps taps[2] = {bilinear(size, finer, u, v, 1 - coarse_share), bilinear(size, finer + 1, u, v, coarse_share)};
    Vector found[8] = {0};
    for (; wanted; wanted &= wanted - 1) {
        const int lane = __builtin_ctz(wanted);
        Vector sums[2] = {0, 0};
        for (int mipmap = 0; mipmap < 2; mipmap++)
            for (int tap = 0; tap < 4; tap++)
                sums[mipmap] += texture[LANE(taps[mipmap].index[tap], lane)] * LANE(taps[mipmap].weight[tap], lane);
        found[lane] = sums[0] + sums[1];
    }
#define CHANNEL(c)                                                                                                     \
    {                                                                                                                  \
        found[0].c, found[1].c, found[2].c, found[3].c, found[4].c, found[5].c, found[6].c, found[7].c                 \
    }
    return (Texels8){{CHANNEL(x), CHANNEL(y), CHANNEL(z)}, CHANNEL(w)};
}

static Material material_of(const Face *face, const Lighting *light) {
    const Vertex *corners = face->triangle->corners;
    const Transform world_from_mesh = transform_of(face->instance->world_from_mesh);
    const int is_road = corners->gloss < 0;
    const float damp = is_road ? 1 - 0.35f * light->wetness : 1;
    Material material = {.tint = load(corners->tint), .shine = is_road ? 0.55f * light->wetness : corners->gloss};
    if (dot(material.tint, material.tint) == 0) material.tint = load(face->instance->paint);
    material.normal = turned(&world_from_mesh, load(corners->normal));
    material.ambient = load(light->ambient) * (0.92f + 0.08f * material.normal.z) * damp;
    material.direct = load(light->sunlight) * max(dot(material.normal, load(light->toward_sun)), 0) * damp;
    if (corners->layer > 0) {
        material.texture = light->textures + (int)corners->layer * texels_from(light->texture_size);
        const Vector sum = face->edges[0] + face->edges[1] + face->edges[2];
        const float scale = dot(face->nearness, sum) / dot(sum, sum);
        Vector *planes[2] = {&material.u, &material.v};
        for (int axis = 0; axis < 2; axis++) {
            const float first = corners[0].uv[axis];
            const Vector rise =
                face->edges[1] * (corners[1].uv[axis] - first) + face->edges[2] * (corners[2].uv[axis] - first);
            /* Counted from a tile near the first corner, since float32 is coarse far from the origin. */
            *planes[axis] = (rise * scale + face->nearness * (first - (int)first)) * (float)light->texture_size;
        }
    }
    return material;
}

/* The share of the sun that reaches each point, from the four nearest depths of the sun's own view. */
INLINE Floats8 sunlit(const Lighting *light, const Transform *sun_from_world, Vectors8 points, unsigned wanted) {
    const Camera *sun = &light->sun;
    const Vectors8 seen = sum(turned8(sun_from_world, points), spread(sun_from_world->origin));
    const Floats8 x = seen.x / seen.z * sun->focal[0] + (sun->centre[0] - 0.5f);
    const Floats8 y = seen.y / seen.z * sun->focal[1] + (sun->centre[1] - 0.5f);
    wanted &= lanes_of((x >= 0) & (y >= 0) & (x < sun->width - 1.0f) & (y < sun->height - 1.0f));
    float shares[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    for (; wanted; wanted &= wanted - 1) {
        const int lane = __builtin_ctz(wanted), column = (int)x[lane], row = (int)y[lane];
        const float *upper = light->shadows + row * sun->width + column, *lower = upper + sun->width;
        const float across = x[lane] - column, down = y[lane] - row;
        const Vector weights =
            (Vector){1 - across, across, 1 - across, across} * (Vector){1 - down, 1 - down, down, down};
        const Vector lit = (Vector){upper[0], upper[1], lower[0], lower[1]} >= seen.z[lane] ? weights : (Vector)0;
        shares[lane] = (lit.x + lit.y) + (lit.z + lit.w);
    }
    return *(Floats8 *)shares;
}

/* `places` are (x, y, 1) in samples. */
INLINE Vectors8 surface_colour(const Face *face, const Material *material, const Lighting *light,
                               const Transform *sun_from_world, const Rays *rays, Vectors8 places, unsigned wanted) {
    const Floats8 depth = 1 / max8(dot8(places, face->nearness), 1e-4f), distance = depth * rays->length;
    Vectors8 colour = spread(material->tint);
    if (material->texture) {
        const Floats8 u = dot8(places, material->u) * depth, v = dot8(places, material->v) * depth;
        Floats8 stretch = 0;
        for (int axis = 0; axis < 2; axis++) {
            const Floats8 du = material->u[axis] - u * face->nearness[axis],
                          dv = material->v[axis] - v * face->nearness[axis];
            stretch = max8(stretch, du * du + dv * dv);
        }
        const Floats8 area = stretch * (depth * FOOTPRINT) * (depth * FOOTPRINT);
        const Texels8 texels = trilinear(material->texture, light->texture_size, u, v, area, wanted);
        colour = product(texels.colour, mix8(spread(1), colour, texels.alpha));
    }
    Vectors8 direct = spread(material->direct);
    if (light->shadows && material->direct.x > 0) {
        const Vectors8 points =
            sum(spread(rays->eye + material->normal * SHADOW_LIFT), scaled(rays->direction, distance));
        direct = scaled(direct, sunlit(light, sun_from_world, points, wanted));
    }
    colour = product(colour, sum(spread(material->ambient), direct));
    const Floats8 grazing = 1 - __builtin_elementwise_abs(dot8(rays->direction, material->normal));
    /* Both are held above 0, near which their powers would be subnormal, and slow. */
    const Floats8 reflected = material->shine * to_the_fourth(max8(grazing, 0.01f));
    const Floats8 clear =
        to_the_fourth(to_the_fourth(max8(1 - distance * (1 / (16 * light->visibility)), 0.3f))); /* about exp */
    return mix8(spread(load(light->horizon)), colour, (1 - reflected) * clear);
}

INLINE Vectors8 sky_colour(const Lighting *light, Vectors8 direction, float focal, unsigned wanted) {
    const Vectors8 horizon = spread(load(light->horizon));
    const Floats8 up = max8(direction.z, 0), remoteness = 1 / (up + 0.15f);
    const Floats8 texels = 0.12f * light->texture_size * remoteness, footprint = texels * remoteness / focal;
    const Texel *clouds = light->textures + light->cloud_layer * texels_from(light->texture_size);
    const Floats8 density = trilinear(clouds, light->texture_size, texels * direction.x, texels * direction.y,
                                      footprint * footprint, wanted)
                                .colour.x;
    const float thinnest = 0.7f - 0.4f * light->cloud;
    const Floats8 cover = clamp8((density - thinnest) / (1.1f - thinnest), 0, 1);
    Vectors8 sky = mix8(horizon, spread(load(light->zenith)), min8(2.2f * up, 1));
    sky = mix8(sky, scaled(horizon, 1.08f), cover * cover * (3 - 2 * cover) * min8(5 * up, 1));
    const Floats8 toward_sun = max8(dot8(direction, load(light->toward_sun)), 0.5f);
    return sum(sky, scaled(spread(load(light->sunlight)), to_the_fourth(to_the_fourth(to_the_fourth(toward_sun)))));
}
