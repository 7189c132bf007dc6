"""The files that a configuration names: `backup` copies them, `check` and `reload` miss them."""

import json
import os
import re
import stat

import pytest

import ipcrt
from ipcrt import _config as config
from ipcrt._base.home import Home
from ipcrt._config.files import check_named_files
from ipcrt._daemon.store.backup import back_up
from ipcrt._protocol import admin

LOGIN = '[stomp.login.shop]\npassword_file = "secrets/shop"\n'


def trigger(*command, queue="jobs"):
    return f"[queue.{queue}]\ntriggers = [{{ run = {json.dumps(command)} }}]\n"


def write(home, modes):
    for name, mode in modes.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(name)
        (home / name).chmod(mode)


def test_a_backup_has_the_named_files_with_their_modes_and_tells_of_the_others(system, tmp_path):
    home, copy, outside = system.home, tmp_path / "copy", tmp_path / "tls.key"
    modes = {"secrets/shop": 0o640, "tls.crt": 0o644, "ca.pem": 0o444, "bin/work": 0o750}
    modes |= dict.fromkeys(["a b.py", "job.ini", "piped.sh", "tasks/mail.py", "old.sh"], 0o700)
    write(home, modes | {"unnamed": 0o600})
    (home / "secrets").chmod(0o710)
    home.chmod(0o750)
    (home / "mq").symlink_to("unnamed")
    outside.touch()
    system.reload(trigger("./old.sh"))
    system.configure(
        f'[stomp]\ncertificate_file = "{home}/tls.crt"\nkey_file = "{outside}"\n{LOGIN}'
        '[broker.mq]\nurls = "amqps://mq"\nca_file = "ca.pem"\nuser = "u"\npassword_file = "mq"\n'
        + trigger("bin/work", "--settings=job.ini", ".", "data/store.db")
        + trigger("python3", "a b.py", queue="scripts")
        + trigger("sh", "-c", "./piped.sh|python3 -m tasks.mail", queue="shell")
        + trigger("./gone", queue="broken")
    )
    remarks = system.cli("backup", copy, check=True).stderr
    for name, mode in modes.items():
        assert ((copy / name).read_text(), (copy / name).stat().st_mode & 0o777) == (name, mode)
    assert stat.S_IMODE((copy / "secrets").stat().st_mode) == 0o710
    assert not copy.stat().st_mode & stat.S_IRWXO
    assert (copy / "mq").read_text() == "unnamed"
    assert not (copy / "unnamed").exists()
    assert f"'{outside}', is outside the home" in remarks
    assert f"'{home}/gone', does not exist" in remarks

    system.configure("[queue")
    [remark] = back_up(Home(home), tmp_path / "second")
    assert "not valid TOML" in remark
    assert (tmp_path / "second" / "old.sh").exists()


def test_a_backup_that_was_cut_short_cannot_be_served(system, tmp_path):
    (copy := tmp_path / "copy").joinpath("ipcrt.toml").mkdir(parents=True)
    with pytest.raises(ipcrt.StoreError, match="cannot back up"):
        back_up(Home(system.home), copy)
    (copy / "ipcrt.toml").rmdir()
    with pytest.raises(ipcrt.StoreError, match="has gone"), ipcrt.Runtime(copy):
        pass
    back_up(Home(system.home), copy)
    assert (copy / "data" / "store.db").exists()


def test_check_and_reload_refuse_a_configuration_that_names_a_missing_file(system):
    missing = f"the `password_file` of [stomp.login.shop], '{system.home}/secrets/shop', does not"
    with pytest.raises(ipcrt.ConfigError, match=re.escape(missing)):
        system.reload(LOGIN + "[queue.jobs]")
    assert "jobs" not in system.connect().queues()
    checked = system.cli("check")
    assert (checked.returncode, missing in checked.stderr) == (os.EX_CONFIG, True)
    write(system.home, {"secrets/shop": 0o600})
    admin.reload(Home(system.home))
    assert "jobs" in system.connect().queues()


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        (["./work"], "work', does not exist"),
        (["no-such-program"], "'no-such-program', is not on PATH"),
        (["sh", "work"], "work', does not exist"),
        (["sh", "-eu", "work.sh", "output"], "work.sh', does not exist"),
        (["sh", "-c", "work.sh"], None),
        (["sh", "-o", "errexit"], None),
        (["touch", "output.py", "it's", "x" * 5000], None),
    ],
)
def test_a_trigger_needs_its_program_and_script_but_not_its_arguments(tmp_path, command, missing):
    settings = config.parse(trigger(*command).encode(), "ipcrt.toml")
    if missing:
        with pytest.raises(ipcrt.ConfigError, match=f"{missing}$"):
            check_named_files(settings, Home(tmp_path), "ipcrt.toml")
    else:
        check_named_files(settings, Home(tmp_path), "ipcrt.toml")
