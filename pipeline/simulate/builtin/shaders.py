"""The GLSL programs. All take points in the world and a camera with x right, y down and z forward."""

from codrive.pipeline.simulate.builtin.textures import Texture

SURFACE_VERTEX = """
#version 330
uniform mat4 clip_from_world;
uniform vec3 eye, toward_sun, sunlight, ambient;
uniform float wetness;
in vec3 position, normal, tint, texel;
in float gloss;
out vec3 ray, uv;
flat out vec3 light, colour, facing;
flat out float shine;
#ifdef SHADOWS
uniform mat4 sun_from_world;
out vec3 in_sun;
flat out vec3 direct;
#endif
void main() {
    gl_Position = clip_from_world * vec4(position, 1);
    ray = position - eye;
    uv = texel;
    colour = tint;
    facing = normal;
    light = ambient * (0.92 + 0.08 * normal.z) + sunlight * max(dot(normal, toward_sun), 0.0);
    if (gloss < 0.0) light *= 1.0 - 0.35 * wetness;
#ifdef SHADOWS
    // Lifted off its surface, so that the surface does not shade itself.
    in_sun = 0.5 + 0.5 * (sun_from_world * vec4(position + 0.4 * normal, 1)).xyz;
    direct = sunlight * max(dot(normal, toward_sun), 0.0) * (gloss < 0.0 ? 1.0 - 0.35 * wetness : 1.0);
#endif
    shine = gloss < 0.0 ? 0.55 * wetness : gloss;
}
"""

_CAMERA = """
#version 330
uniform sampler2DArray textures;
uniform vec3 zenith, horizon, axis;
uniform float saturation, vignette;
out vec4 pixel;
vec4 developed(vec3 colour, vec3 direction) {
    float on_axis = dot(direction, axis);
    colour = mix(vec3(dot(colour, vec3(0.3, 0.59, 0.11))), colour, saturation);
    return vec4(colour * (1.0 - 2.0 * vignette * (1.0 - on_axis * on_axis)), 1);
}
"""

SURFACE_FRAGMENT = (
    _CAMERA
    + """
uniform float visibility;
in vec3 ray, uv;
flat in vec3 light, colour, facing;
flat in float shine;
#ifdef SHADOWS
uniform sampler2DShadow shadows;
in vec3 in_sun;
flat in vec3 direct;
#endif
void main() {
    float distance = length(ray);
    vec3 direction = ray / distance;
    vec4 texel = texture(textures, uv);
    vec3 received = light;
#ifdef SHADOWS
    float mapped = step(max(abs(in_sun.x - 0.5), abs(in_sun.y - 0.5)), 0.5);
    received -= direct * mapped * (1.0 - texture(shadows, in_sun));
#endif
    vec3 lit = texel.rgb * mix(vec3(1), colour, texel.a) * received;
    float grazing = 1.0 - abs(dot(direction, facing));
    lit = mix(lit, horizon, shine * grazing * grazing * grazing * grazing);
    pixel = developed(mix(horizon, lit, exp(-distance / visibility)), direction);
}
"""
)


def with_shadows(source: str) -> str:
    return source.replace("#version 330", "#version 330\n#define SHADOWS")


SKY_VERTEX = """
#version 330
uniform mat4 clip_from_world;
uniform vec3 eye;
out vec3 ray;
void main() {
    gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0.999999, 1);
    vec4 point = inverse(clip_from_world) * vec4(gl_Position.xy, 0.9, 1);
    ray = point.xyz / point.w - eye;
}
"""

SKY_FRAGMENT = (
    _CAMERA
    + f"const float CLOUDS = {Texture.CLOUDS:d};"
    + """
uniform vec3 toward_sun, sunlight;
uniform float cloud;
in vec3 ray;
void main() {
    vec3 direction = normalize(ray);
    float up = max(direction.z, 0.0);
    vec3 sky = mix(horizon, zenith, min(2.2 * up, 1.0));
    float density = texture(textures, vec3(0.12 * direction.xy / (up + 0.15), CLOUDS)).r;
    sky = mix(sky, horizon * 1.08, smoothstep(0.7 - 0.4 * cloud, 1.1, density) * min(5.0 * up, 1.0));
    sky += sunlight * pow(max(dot(direction, toward_sun), 0.0), 60.0);
    pixel = developed(sky, direction);
}
"""
)

TRUTH_VERTEX = """
#version 330
uniform mat4 clip_from_world;
in vec3 position;
out float depth;
void main() {
    gl_Position = clip_from_world * vec4(position, 1);
    depth = gl_Position.w;
}
"""

TRUTH_FRAGMENT = """
#version 330
uniform float owner;
in float depth;
out vec2 pixel;
void main() { pixel = vec2(depth, owner); }
"""
