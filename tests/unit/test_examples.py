"""Making training examples: crops, augmentation, event targets, and the spectrogram's settings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import beeps, read, tone, write_wav

import earmark as em

RANDOM = np.random.default_rng(0)


def test_crops_cover_every_offset_and_pad_both_sides():
    def crops(length, where):
        return {tuple(em.crop(np.array([1, 2, 3]), length, where, RANDOM)) for _ in range(50)}

    assert crops(2, "random") == crops(2, "loud") == {(1, 2), (2, 3)}
    assert crops(4, "random") == crops(4, "loud") == {(0, 1, 2, 3), (1, 2, 3, 0)}
    assert crops(5, "centre") == {(0, 1, 2, 3, 0)}
    with pytest.raises(em.EarmarkError, match="not 'middle'"):
        crops(2, "middle")


@pytest.mark.parametrize("start", range(-6, 6))
def test_a_crop_at_a_given_start_is_a_slice_of_the_padded_clip(start):
    values = np.arange(1, 7).reshape(3, 2)
    padded = np.pad(values, ((10, 10), (0, 0)))
    assert em.crop(values, 4, start, RANDOM).tolist() == padded[10 + start :][:4].tolist()


def test_a_loud_crop_always_holds_the_sound():
    bark = np.zeros(200, np.int16)
    bark[150] = 30000
    assert all(em.crop(bark, 10, "loud", RANDOM).any() for _ in range(50))


def test_spectrogram_augmentations_by_hand():
    x = np.arange(6, dtype="f").reshape(2, 3)
    assert em.augment_spectrogram(x, RANDOM, frames=3)[1].tolist() == [1.5, 2.5, 3.5]
    assert em.augment_spectrogram(x, RANDOM, shift=0.5)[0].tolist() == [0.5, 1.5, 2]
    assert em.augment_spectrogram(x, RANDOM, gains_db=[20, -20])[1] == pytest.approx([30, 4, 0.5])
    hum_and_bang = np.array([[4.0] * 3, [99] * 3])
    assert em.augment_spectrogram(x, RANDOM, background=hum_and_bang)[:, 0].tolist() == [4, 5]


def test_masks_are_no_wider_than_asked_and_leave_the_input_alone():
    x = RANDOM.uniform(1, 2, (20, 10)).astype("f")
    x.flags.writeable = False
    hidden = [
        em.augment_spectrogram(x, RANDOM, mask_bands=0.2, mask_frames=0.15) != x for _ in range(60)
    ]
    assert {own.all(axis=0).sum() for own in hidden} == {0, 1, 2}
    assert {own.all(axis=1).sum() for own in hidden} == {0, 1, 2, 3}


def test_a_trainings_length_grows_more_slowly_than_the_data():
    schedule = em.Schedule(10_000, 0.1)
    lengths = [schedule.for_clips(n, 2).steps for n in (10, 300, 30_000, 10**6)]
    assert lengths == [600, 600, 6000, 10_000]
    assert schedule.for_clips(300, 0) == schedule


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    dataset = read(beeps(tmp_path_factory.mktemp("beeps"), recordings=2))
    first = dataset.split(dataset.train[:1], 16000).relabelled(np.array([[1, 0]]))
    return replace(first, seconds=np.array([100.0]))


def events_of(recording, *spans):
    table = pd.DataFrame(spans, columns=["start", "end", "label", "present"])
    return table.assign(fname=recording.names[0])


def sampler(recording, kind, *spans):
    clips = replace(recording, annotated=np.array([kind]))
    if kind == "reviewed":  # beside an annotated recording, which gives the background
        names, kinds = np.array(["0.wav", "other.wav"], object), np.array([kind, "events"])
        clips = replace(clips[np.array([0, 0])], names=names, annotated=kinds)
    return em.EventSampler(clips, events_of(recording, *spans), ["high", "low"])


def framewise(recording, kind, *spans):
    """For each class, a digit for each tenth of a second from 1 s to 3 s, and ? for unknown."""
    targets = sampler(recording, kind, *spans).targets(0, 1, 2, 20)[1]
    return ["".join("?" if np.isnan(x) else f"{x:.0f}" for x in own) for own in targets.T]


def test_events_that_touch_are_parted_in_the_targets(recording):
    given = framewise(recording, "events", (1.2, 1.8, "high", 1), (1.8, 2.4, "high", 1))
    assert given == ["00011110011110000000", "0" * 20]


def test_a_review_teaches_nothing_about_the_rest_of_its_recording(recording):
    given = framewise(recording, "reviewed", (1.22, 1.78, "high", 1), (2.05, 2.45, "low", 0))
    assert given == ["??011110????????????", "??????????00000?????"]


def test_with_reviews_alone_a_few_unreviewed_frames_are_taught_as_background(recording):
    clips = replace(recording, annotated=np.array(["reviewed"]))
    alone = em.EventSampler(clips, events_of(recording, (1.1, 1.9, "high", 1)), ["high", "low"])
    high, low = alone.targets(0, 0, 8, 80)[1].T
    assert (high[13:17] > 0.99).all() and np.isnan(low).mean() == 7 / 8 and np.nanmax(low) == 0


def test_a_clip_label_says_what_is_absent_but_not_when(recording):
    spans = [(50, 51, "low", 0)]
    assert framewise(recording, "clip", *spans) == ["?" * 20, "0" * 20]
    assert sampler(recording, "clip", *spans).targets(0, 1, 2, 20)[0].tolist() == [1, 0]
    assert np.isnan(sampler(recording, "events", *spans).targets(0, 1, 2, 20)[0]).all()


@pytest.mark.parametrize(("label", "low"), [("high", "0" * 20), ("", "00000??????????00000")])
def test_an_unknown_span_is_not_taught_except_for_an_event_in_it(recording, label, low):
    given = framewise(recording, "events", (1.22, 1.78, "high", 1), (1.55, 2.45, label, -1))
    assert given == ["00011110???????00000", low]


def test_no_crop_is_spent_after_the_annotation_ends(recording):
    own = sampler(recording, "events", (3, 4, "high", 1), (10, 100, "", -1))
    starts = [own.draw(2, RANDOM)[1] for _ in range(300)]
    assert len(own) == 1 and min(starts) >= 0 and 7 < max(starts) <= 8


def test_a_detector_on_clip_labels_names_the_other_notebook(recording):
    with pytest.raises(em.EarmarkError, match="08_train_clip_cnn"):
        em.EventSampler(recording, None, ["high", "low"])


@pytest.mark.parametrize("seconds", [0.09, 0.7, 10])
def test_the_median_event_lasts_about_32_frames(recording, seconds):
    events = events_of(recording, (0, seconds, "high", 1), (20, 100, "", -1))
    mel = em.choose_spectrogram(recording, events, frames=192, band=(0, 8000))
    assert 22 < seconds * mel.rate / mel.hop < 46
    assert mel.hop % mel.transforms == 0 and mel.n_fft > mel.hop / mel.transforms


@pytest.mark.parametrize(("hertz", "rate"), [(700, 16000), (6000, 32000), (40_000, 192_000)])
def test_the_rate_follows_the_pitch(tmp_path, hertz, rate):
    for number in range(4):
        samples = tone(hertz, rate=192_000, seed=number)
        write_wav(tmp_path / "ab"[number % 2] / f"{number}.wav", samples, 192_000)
    own = read(tmp_path)
    mel = em.choose_spectrogram(own.split(own.train, 16000), frames=192)
    assert mel.rate == rate and mel.low < hertz < mel.high
