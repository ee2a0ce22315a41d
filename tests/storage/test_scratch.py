import os

import pytest

from arrayctl import ArrayctlError
from arrayctl.storage.scratch import find_existing_ancestor


def test_missing_drive_is_an_error(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "isdir", lambda path: False)
        with pytest.raises(ArrayctlError, match="drive or root directory"):
            find_existing_ancestor("a/b")
