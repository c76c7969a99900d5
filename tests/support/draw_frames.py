"""Random camera frames."""

from support.chance import between, flip, length, pick


def _resize_frame(rng, dtype):
    form = pick(rng, "rgb", "bgr", "rgba", "bgra", "nv12", "nv12", "nv21")
    size, unit = [between(rng, 1, 6), length(rng)], 2 if form.startswith("nv") else 1
    frame = [pick(rng, side * between(rng, 1, 4), between(rng, 1, 50)) for side in size]
    frame = [side + side % unit for side in frame]
    keys = {"format": form, "frame": frame, "size": size, "order": pick(rng, "rgb", "bgr")}
    if flip(rng):
        keys["stride"] = frame[1] * (1 if unit == 2 else len(form)) + between(rng, 0, 9)
    return keys | {"layout": pick(rng, "NHWC", "NCHW")}


KEYS = {"resize_frame": _resize_frame}
