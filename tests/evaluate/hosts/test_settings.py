import pytest

from harness.errors import UsageError
from harness.evaluate.hosts.choosing import opened_host, opened_hosts
from harness.evaluate.hosts.settings import specs_of
from harness.workspace import Workspace


@pytest.fixture
def specs(tmp_path):
    def read(text, stored=None, gpu="H100"):
        if stored is not None:
            (tmp_path / "hosts.yaml").write_bytes(stored.encode())
        return specs_of(text, Workspace(tmp_path), gpu)

    return read


@pytest.mark.parametrize(
    ("text", "command", "python"),
    [
        ("ssh://Box", "ssh|-T|--|Box", "python3"),
        ("ssh://me@[::1]:22/~/my env/python", "ssh|-T|-l|me|-p|22|--|::1", "~/my env/python"),
        ("exec:srun --comment 'a b; $c'", "srun|--comment|a b; $c", "python3"),
    ],
)
def test_an_address_becomes_the_words_of_a_command(specs, text, command, python):
    [spec] = specs(text)
    assert ("|".join(spec.command), spec.python) == (command, python)


@pytest.mark.parametrize(
    ("text", "gpu", "rented"),
    [("modal", "H100", "H100!"), ("modal", "NVIDIA", "B200"), ("modal:a100", "L4", "A100-80GB")],
)
def test_modal_is_asked_for_exactly_the_boards_gpu(specs, text, gpu, rented):
    assert specs(text, gpu=gpu)[0].modal_gpu == rented


def test_a_named_host_has_its_own_settings_and_only_its_first_copy_stays_warm(specs):
    stored = "\ufeffwarm: 10m\r\nhosts:\r\n  grün: {address: 'modal:B200*2', limit: 2h}\r\n"
    found = [(x.label, x.warm_s, x.limit_s) for x in specs("grün*2", stored)]
    assert found == [("grün", 600, 7200), *((f"grün #{n}", 0, 7200) for n in (2, 3, 4))]
    assert specs("ssh://box", "# nothing yet\n")[0].warm_s == 180


@pytest.mark.parametrize(
    ("text", "stored", "message"),
    [
        ("ssh://-oProxyCommand=hunter2", None, "write an ssh host as"),
        ("ssh://box;hunter2", None, "write an ssh host as"),
        ("ssh://me:hunter2@box", None, "with no password"),
        ("exec:TOKEN=hunter2 run", None, "needs a program"),
        ("exec:run 'hunter2", None, "cannot be read"),
        ("exce:run hunter2", None, "unknown host"),
        ("", None, "unknown host"),
        ("modal:MI355X", None, "cannot rent the GPU 'MI355X'"),
        ("modal*0", None, "from 1 to 64"),
        ("bxo", "hosts: {box: modal}", "Did you mean 'box'"),
        ("box", "hosts: {box: {adress: modal}}", "Did you mean 'address'"),
        ("box", "hosts: {box: }", "must be an address"),
        ("modal", "default: modal", "unknown key 'default'"),
        ("modal", "limit: 0", "`limit` must be from 60 s"),
        ("modal", "warm: soon", "is not a time"),
    ],
)
def test_a_bad_host_is_refused_without_showing_a_secret(specs, text, stored, message):
    with pytest.raises(UsageError, match=message) as refusal:
        specs(text, stored)
    assert "hunter2" not in str(refusal.value)


def test_a_commands_long_words_are_hidden_in_what_it_says(specs):
    [spec] = specs("exec:run --token=0123456789abcdef0123 gpu")
    assert spec.label == "exec:run"
    assert spec.without_secrets("no gpu for 0123456789abcdef0123") == "no gpu for ***"


def test_the_default_host_is_used_only_where_a_card_is_needed(tmp_path, monkeypatch):
    def label(on, **options):
        with opened_host(on, Workspace(tmp_path), "H100", **options) as host:
            return host.label

    monkeypatch.setenv("KETTLE_ON", "exec:false*2")
    assert label(None) == "exec:false"
    assert label(None, needs_card=False) == label("local") == "this machine"
    with pytest.raises(UsageError, match="only `tune`"):
        label("exec:false*2")
    with pytest.raises(UsageError, match="named twice"):
        opened_hosts(["local", "local"], Workspace(tmp_path), "H100").__enter__()


def test_a_command_from_a_web_page_has_its_words_and_a_bad_address_names_its_host(tmp_path):
    hosts = "hosts:\n  cluster: exec:srun\u00a0--gpus\u00a01\n  box: me@box\n"
    (tmp_path / "hosts.yaml").write_text(hosts, "utf-8")
    [spec] = specs_of("cluster", Workspace(tmp_path), "H100")
    assert spec.command == ("srun", "--gpus", "1")
    with pytest.raises(UsageError, match="the address of box must be"):
        specs_of("box", Workspace(tmp_path), "H100")
