import av
import av.video.stream
import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

import recurra as rc

TS = "# A note\n@problemName X\n@timeStamps false\n@classLabel true up down\n@data\n1,2,3:4,?,6:up\n7,8:9,10:down\n"


def read(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return rc.read_sequences(tmp_path / name)


@pytest.mark.parametrize(
    "change", [str, str.lower, lambda text: text.replace("\n", " \r\n\r\n"), lambda text: "\ufeff" + text]
)
def test_ts(change, tmp_path):
    X, y = read(tmp_path, "a.ts", change(TS))
    np.testing.assert_array_equal(X[0], [[1, 4], [2, np.nan], [3, 6]])
    assert (X[1].tolist(), list(y)) == ([[7, 9], [8, 10]], ["up", "down"])


def test_ts_with_stamps_responses_or_no_labels(tmp_path):
    X, y = read(
        tmp_path,
        "a.ts",
        "@timeStamps true\n@targetLabel true\n@data\n(2020-01-01 10:00:00,1.5),(2020-01-01 11:00:00,2):0.25\n",
    )
    assert (X[0].tolist(), y.tolist()) == ([[1.5], [2]], [0.25])
    assert read(tmp_path, "a.ts", "@classLabel false\n@data\n1,2:3,4\n")[1] is None


@pytest.mark.parametrize("stamp", ["{}", "2020-01-01 10:{:02}:00"])
def test_stamped_channels_are_aligned_by_their_stamps(stamp, tmp_path):
    first, second, third = map(stamp.format, (2, 9, 10))
    line = f"({third},3),({first},1):({second},20),({third},?)::up"
    X, y = read(tmp_path, "a.ts", f"@timeStamps true\n@classLabel true up\n@data\n{line}\n")
    np.testing.assert_array_equal(X[0].T, [[1, np.nan, 3], [np.nan, 20, np.nan], [np.nan] * 3])
    assert list(y) == ["up"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TS.replace("7,8", "7,x"), "line 7, value 2: 'x' is not a number"),
        (TS.replace("7,8:", ""), "line 7 has 1 channels"),
        (TS[:-8], "line 7 does not end in .*'up', 'down'"),
        (TS.replace("@data", "@equalLength true\n@data"), "line 8 has another length"),
        (TS.replace("@data\n", ""), "@data"),
        (TS.replace("Stamps false", "Stamps true"), "line 6 is not pairs"),
        ("@timeStamps true\n@data\n(1,5),(1,6)", "line 3, a channel has the stamp '1' twice"),
        ("@timeStamps true\n@data\n(noon,5)", "'noon' is neither"),
    ],
)
def test_a_broken_ts_file(text, message, tmp_path):
    with pytest.raises(rc.InputError, match=message):
        read(tmp_path, "a.ts", text)


def test_ucr_files_lose_their_padding(tmp_path):
    X, y = read(tmp_path, "a.tsv", "1\t0.5\tNaN\t2\n-1\t3\tNaN\tNaN\n")
    np.testing.assert_array_equal(X[0][:, 0], [0.5, np.nan, 2])
    assert (X[1].tolist(), y.tolist()) == ([[3]], [1, -1])


def test_ucr_text_files_are_separated_by_spaces(tmp_path):
    table = np.c_[[1, -1, 12, 1, -1], np.random.default_rng(0).normal(size=(5, 6))]
    np.savetxt(tmp_path / "a.txt", table, "%16.7e", "")
    X, y = rc.read_sequences(tmp_path / "a.txt")
    np.testing.assert_allclose(np.squeeze(X), table[:, 1:], 1e-6)
    assert y.tolist() == [1, -1, 12, 1, -1]


def test_a_long_table_without_a_header_is_not_taken_for_ucr(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.c_[np.repeat([1, 2], 9), np.tile(range(9), 2), np.ones((18, 25))], "%g")
    assert isinstance(rc.read_sequences(tmp_path / "a.txt")[0], rc.Sequences)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_an_unnamed_index_of_dates_is_the_time(zone):
    frame = pd.DataFrame({"a": [3.0, 2.0, 1.0], "label": "x"}, pd.date_range("2020", periods=3, tz=zone)[::-1])
    for form in (frame, frame.reset_index()):
        assert [case.tolist() for case in rc.Sequences(form)] == [[[1], [2], [3]]]


def test_sentences_keep_their_quotes(tmp_path):
    X, y = read(tmp_path, "a.txt", 'He said "no.\t0\nA café\x85 yes!\t1\n')
    assert (X, y.tolist()) == (['He said "no.', "A café\x85 yes!"], [0, 1])


def test_one_stray_label_does_not_change_the_task(tmp_path):
    rows = [f"{case},{time},{time / 2},{label}" for case, label in enumerate(["up", "down"] * 2) for time in range(3)]
    rows[4] = rows[4].replace("down", "Down")
    with pytest.raises(rc.InputError, match=r"column 'label', row 6: the label changes within case '1'.*--output step"):
        read(tmp_path, "a.csv", "\n".join(["id,time,x,label", *rows]))
    _, y = rc.read_sequences(tmp_path / "a.csv", output="step")
    assert list(y[1]) == ["down", "Down", "down"]
    model = rc.SequenceClassifier(training=rc.Training(steps=2), output="step").fit(tmp_path / "a.csv")
    assert list(model.classes_) == ["Down", "down", "up"]
    rows[3] = rows[3].replace("down", "up")
    assert list(read(tmp_path, "a.csv", "\n".join(["id,time,x,label", *rows]))[1][1]) == ["up", "Down", "down"]


def test_the_public_sets_have_their_stated_shapes(shared):
    X, y = rc.read_sequences(shared / "japanese_vowels" / "JapaneseVowels_TEST.ts")
    assert (len(X), min(map(len, X)), max(map(len, X)), X[0].shape[1], len(set(y))) == (370, 7, 29, 12, 9)
    X, y = rc.read_sequences(shared / "sentiment_sentences" / "imdb_labelled.txt")
    assert (len(X), y.sum()) == (1000, 500)
    X, y = rc.read_sequences(shared / "occupancy" / "datatest.txt", label="Occupancy")
    assert (X[0].shape, y[0].shape) == ((2665, 5), (2665,))


@pytest.mark.parametrize(
    ("dtype", "middle", "size"), [(np.uint8, 128, 128), (np.int16, 0, 2**15), (np.int32, 0, 2**31), (np.float32, 0, 1)]
)
def test_wav(dtype, middle, size, tmp_path):
    sound = np.array([[-1, 0.5], [0, -0.25], [0.75, 0]])
    wavfile.write(tmp_path / "a.wav", 8000, (middle + size * sound).astype(dtype))
    found, rate = rc.read_audio(tmp_path / "a.wav")
    assert (found.tolist(), rate) == (sound.tolist(), 8000)


def test_an_extensible_wav_of_24_bits_and_one_that_is_cut_short(tmp_path):
    sound = np.array([[-1, 0.5, 0.25], [0, -0.25, 0.125]])
    frame = av.AudioFrame.from_ndarray((sound * 2**31).astype(np.int32).reshape(1, -1), "s32", "3.0")
    frame.sample_rate = 8000
    with av.open(file := tmp_path / "a.wav", "w") as container:
        stream = container.add_stream("pcm_s24le", 8000, layout="3.0")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert file.read_bytes()[20:22] == b"\xfe\xff"
    assert rc.read_audio(file)[0].tolist() == sound.tolist()
    for size in (0, 10, 30, 60):
        (tmp_path / "b.wav").write_bytes(file.read_bytes()[:size])
        with pytest.raises(rc.InputError, match=r"Cannot read .*b\.wav"):
            rc.read_audio(tmp_path / "b.wav")


def test_sounds_are_brought_to_one_rate_and_then_to_the_models(tmp_path):
    def tone(file, hertz, rate):
        file.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(file, rate, np.sin(2 * np.pi * hertz * np.arange(rate // 50) / rate))

    for i, rate in enumerate([8000, 16000, 44100]):
        tone(tmp_path / f"train/high/{i}.wav", 800, rate)
        tone(tmp_path / f"train/low/{i}.wav", 400, rate)
    tone(tmp_path / "test/high/0.wav", 800, 16000)
    X, _ = rc.read_sequences(tmp_path / "train")
    np.testing.assert_allclose([X[1][10:-10], X[2][10:-10]], [X[0][10:-10]] * 2, atol=0.01)
    model = rc.SequenceClassifier(training=rc.Training(steps=2, members=1)).fit(tmp_path / "train")
    assert model.score(tmp_path / "test") == 1


def write_video(file, **turn):
    clip = np.random.default_rng(0).integers(256, size=(5, 16, 32, 3), dtype=np.uint8)
    with av.open(file, "w") as container:
        stream = container.add_stream("png", 10, width=32, height=16, pix_fmt="rgb24")
        if turn:
            stream.set_display_rotation(**turn)
        for frame in [*(av.VideoFrame.from_ndarray(each, "rgb24") for each in clip), None]:
            container.mux(stream.encode(frame))
    return clip


@pytest.mark.skipif(
    not hasattr(av.video.stream.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation"
)
@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_a_video_is_turned_as_a_player_turns_it(degrees, mirrored, tmp_path):
    upright = np.rot90(write_video(tmp_path / "a.mov", degrees=degrees, hflip=mirrored), degrees // 90, (1, 2))
    np.testing.assert_array_equal(rc.read_video(tmp_path / "a.mov"), upright[:, :, ::-1] if mirrored else upright)
    assert rc.read_video(tmp_path / "a.mov", size=(4, 8)).shape == (5, 4, 8, 3)


def test_video(tmp_path):
    clip = write_video(tmp_path / "a.mov")
    np.testing.assert_array_equal(rc.read_video(tmp_path / "a.mov"), clip)
    assert rc.read_video(tmp_path / "a.mov", size=(4, 8), every=2).shape == (3, 4, 8, 3)
    (tmp_path / "b.mp4").write_text("no video")
    with pytest.raises(rc.InputError, match=r"Cannot read .*b\.mp4"):
        rc.read_video(tmp_path / "b.mp4")


def test_two_columns_of_one_name_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,row,row,label\n1,2,3,a\n1,4,5,a\n")
    with pytest.raises(rc.InputError, match="2 columns are named 'row'"):
        rc.Sequences(tmp_path / "a.csv")
