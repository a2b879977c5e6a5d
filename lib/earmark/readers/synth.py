"""Synthetic sounds. Each takes times in seconds and a generator, and varies from call to call."""

from collections.abc import Callable

import numpy as np

RATE = 44100
Random = np.random.Generator
Sound = Callable[[np.ndarray, Random], np.ndarray]


def _tone(hertz: np.ndarray, *harmonics: float) -> np.ndarray:
    phase = (2 * np.pi * (np.cumsum(hertz) / RATE % 1)).astype(np.float32)
    return np.sum([level * np.sin(n * phase) for n, level in enumerate(harmonics or [1], 1)], 0)


def _since(t: np.ndarray, random: Random, shortest: float, longest: float) -> np.ndarray:
    """Seconds since the last beat of a steady pulse."""
    return t % random.uniform(shortest, longest)


def _beats(t: np.ndarray, random: Random, *periods: float, decay: float) -> np.ndarray:
    """The envelope of a steady pulse whose beats die away."""
    return np.exp(-decay * _since(t, random, *periods))


def noise(t: np.ndarray, random: Random, centre: float, octaves: float) -> np.ndarray:
    """Noise in a band that is `octaves` wide around `centre` hertz, with unit power."""
    size = 1 << len(t).bit_length()
    distance = np.log2(np.fft.rfftfreq(size, 1 / RATE).clip(1) / centre) / octaves
    spectrum = np.fft.rfft(random.standard_normal(size)) * np.exp(-(distance**2))
    band = np.fft.irfft(spectrum)[: len(t)]
    return band / band.std()


def bell(t: np.ndarray, random: Random) -> np.ndarray:
    pitch, age = random.uniform(500, 1300), _since(t, random, 0.6, 1.2)
    partials = [np.sin(2 * np.pi * pitch * r * t) * np.exp(-age * (2 + r)) for r in (1, 2.76, 5.4)]
    return np.sum(partials, axis=0)


def birdsong(t: np.ndarray, random: Random) -> np.ndarray:
    age, length = _since(t, random, 0.12, 0.25), random.uniform(0.05, 0.1)
    glide = random.uniform(2500, 4200) + random.choice([-1, 1]) * 1200 * age / length
    return _tone(glide) * np.sin(np.pi * np.minimum(age / length, 1))


def engine(t: np.ndarray, random: Random) -> np.ndarray:
    pitch = random.uniform(45, 95) * (1 + 0.1 * np.sin(random.uniform(1, 3) * t))
    return _tone(pitch, 1, 0.9, 0.8, 0.6, 0.5, 0.3) * (1 + 0.4 * noise(t, random, 300, 1))


def guitar(t: np.ndarray, random: Random) -> np.ndarray:
    beat = random.uniform(0.3, 0.6)
    notes = random.uniform(160, 330) * 2 ** (random.choice([0, 3, 5, 7], 12) / 12)
    melody = notes[(t / beat).astype(int) % 12]
    return _tone(melody, 1, 0.7, 0.5, 0.3, 0.2) * np.exp(-6 * (t % beat))


def knock(t: np.ndarray, random: Random) -> np.ndarray:
    return noise(t, random, random.uniform(200, 600), 1) * _beats(t, random, 0.15, 0.3, decay=55)


def rain(t: np.ndarray, random: Random) -> np.ndarray:
    drops = np.repeat(random.exponential(size=len(t) // 200 + 1), 200)[: len(t)]
    return noise(t, random, random.uniform(3000, 6000), 1.2) * drops


def siren(t: np.ndarray, random: Random) -> np.ndarray:
    sweep = np.sin(2 * np.pi * random.uniform(1.5, 4) * t)
    return _tone(random.uniform(650, 1100) * (1 + 0.3 * sweep), 1, 0.4, 0.3)


def telephone(t: np.ndarray, random: Random) -> np.ndarray:
    trill = np.sin(2 * np.pi * random.uniform(9, 16) * t) > 0
    return _tone(random.uniform(1000, 1700) * (1 + 0.25 * trill), 1, 0, 0.3) * (t % 1 < 0.8)


def bubbles(t: np.ndarray, random: Random) -> np.ndarray:
    age = _since(t, random, 0.08, 0.2)
    return _tone(random.uniform(400, 1200) * (1 + 8 * age)) * np.exp(-30 * age)


def chirp(t: np.ndarray, random: Random) -> np.ndarray:
    return _tone(random.uniform(2500, 4000) + random.uniform(800, 1800) * t / t[-1])


def cymbal(t: np.ndarray, random: Random) -> np.ndarray:
    return noise(t, random, random.uniform(4000, 7000), 1) * _beats(t, random, 0.3, 0.7, decay=9)


def drum(t: np.ndarray, random: Random) -> np.ndarray:
    age = _since(t, random, 0.2, 0.5)
    return _tone(random.uniform(70, 200) * (1 + np.exp(-30 * age))) * np.exp(-14 * age)


def laser(t: np.ndarray, random: Random) -> np.ndarray:
    return _tone(random.uniform(2500, 5000) * np.exp(-5 * _since(t, random, 0.2, 0.4)), 1, 0.3)


def organ(t: np.ndarray, random: Random) -> np.ndarray:
    return _tone(np.full(len(t), random.uniform(110, 500)), 1, 0.8, 0.2, 0.6, 0, 0.3)


def ticking(t: np.ndarray, random: Random) -> np.ndarray:
    return noise(t, random, random.uniform(1500, 4000), 1) * _beats(t, random, 0.1, 0.4, decay=200)


def whistle(t: np.ndarray, random: Random) -> np.ndarray:
    return _tone(random.uniform(1200, 3000) * (1 + 0.03 * np.sin(random.uniform(25, 45) * t)))


def wind(t: np.ndarray, random: Random) -> np.ndarray:
    hiss = noise(t, random, random.uniform(200, 900), 0.7)
    return hiss * (1.2 + np.sin(random.uniform(2, 5) * t))


TARGET: list[Sound] = [bell, birdsong, engine, guitar, knock, rain, siren, telephone]
SOURCE: list[Sound] = [bubbles, cymbal, drum, laser, organ, ticking, whistle, wind]
