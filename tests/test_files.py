import os

import pytest

from marc_engine.errors import InputError
from marc_engine.files import replacing, would_overwrite, write_whole


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_whole(file := tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(file) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"old")


def test_a_file_that_cannot_be_made_is_named_and_not_its_draft(tmp_path):
    with pytest.raises(OSError) as failure:
        write_whole(file := tmp_path / "absent" / "file", b"")
    assert failure.value.filename == str(file)


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    write_whole(link, b"new")
    assert (link.is_symlink(), file.read_bytes(), file.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_no_output_takes_the_place_of_a_pipe_or_a_folder(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(InputError, match="not a file"):
            would_overwrite(path)
