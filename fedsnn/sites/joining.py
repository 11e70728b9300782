"""Running a site."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fedsnn.data import DataSource
from fedsnn.errors import DataError
from fedsnn.files import only_writer
from fedsnn.names import allowing, modules_named
from fedsnn.planning.platform import computing_on, one_thread
from fedsnn.settings import to_plain
from fedsnn.sites import require_extra


def join(
    invitation: str | os.PathLike[str],
    data: DataSource,
    *,
    folder: str | os.PathLike[str] | None = None,
    secure_sum: bool = False,
    epsilon: float | None = None,
    delta: float = 1e-5,
    device: str = "cpu",
    allow: Iterable[str] = (),
) -> Path:
    """Take part in a server's run with these recordings, and return the path of the finished model.

    The site keeps its state in `folder`, by default beside the invitation. It can insist on a `secure_sum`,
    or on local privacy that spends at most `epsilon` over all its runs.
    """
    require_extra()
    from fedsnn.sites.dialling import take_part
    from fedsnn.sites.invitations import Invitation
    from fedsnn.sites.site import Site, Terms

    own, terms = Invitation.read(invitation), Terms(secure_sum=secure_sum, epsilon=epsilon, delta=delta)
    if data.source_path and not data.source_path.exists():  # now, and not once the server has come
        raise DataError(f"data.source={data.source} does not exist.")
    path = Path(folder or own.path.with_suffix(".site")).expanduser().absolute()
    if data.root == DataSource.root:
        data = replace(data, root=str(path / "data"))
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        only_writer(path, f"Another site is using {path}.", "Choose another with --folder"),
        allowing([*allow, *modules_named(to_plain(data))]),
        one_thread(),
        computing_on(device),
    ):
        take_part(own, site := Site(data, path, terms, device))
    assert site.model_path is not None
    return site.model_path
