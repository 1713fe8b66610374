"""`cuwhy try` on PyTorch programs, with the stand-in GPU."""

import json
import os
import signal
import time
from pathlib import Path

from conftest import PYTHON, Job


def test_the_loader_that_the_recording_blames_gets_workers_and_an_edit(job: Job) -> None:
    job.write("""
        class Slow(Dataset):
            def __len__(self): return 1000
            def __getitem__(self, at):
                # The gain is then far beyond the noise of any machine.
                if torch.utils.data.get_worker_info() is None:
                    time.sleep(0.2)
                return torch.rand(4)
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for batch in DataLoader(Slow()):
            launch()
            net(batch).sum().backward()
            optimizer.step()
            time.sleep(0.01)
    """)
    said = " ".join(job.cuwhy_try("--steps 12")[0].split())
    assert "times as fast" in said and "a step; same losses, same outputs. To keep it:" in said, said
    assert f"train.py:{job.line('DataLoader(')} DataLoader(…, num_workers=" in said, said


def test_switches_that_break_a_program_are_told_and_the_rest_go_on(job: Job) -> None:
    job.write("""
        class Stream(IterableDataset):
            def __iter__(self): return (torch.full((3, 4, 4), at / 100) for at in itertools.count())
        class Net(nn.Conv2d):
            def forward(self, x):
                if torch.compiler.is_compiling():
                    x = x.view(7)
                return super().forward(x).view(2, -1)
        net = Net(3, 4, 3)
        optimizer = torch.optim.AdamW(net.parameters())
        for batch in DataLoader(Stream(), 2):
            launch()
            net(batch).sum().backward()
            optimizer.step()
    """)
    fixes = "--fix channels-last --fix workers --fix compile --fix pin-memory --fix fused"
    switches = json.loads(job.cuwhy_try(f"--json --steps 8 {fixes}")[0])["switches"]
    layout, workers, compiled, pinned, fused = switches["trials"]
    assert [it["verdict"] for it in (layout, workers, compiled, pinned)] == ["breaks", "differs", "breaks", "no-effect"]
    assert [it["results"]["agreement"] for it in switches["trials"][:4]] == ["differs"] * 3 + ["unknown"]
    assert f"RuntimeError at train.py:{job.line('view(2, -1)')}: view size" in layout["note"]
    assert "batches come twice" in workers["results"]["note"]
    assert fused["measured_ns"] and fused["results"]["agreement"] in ("same", "close")
    assert {edit["switch"] for edit in switches["edits"]} <= {"fused"}


SAVES = """
    import shutil
    from safetensors.torch import save_file
    if not os.path.exists("data"):
        open("data", "w").write("downloaded")
    net = nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(net.parameters())
    try:
        for step in itertools.count():
            launch()
            net(torch.randn(4)).sum().backward()
            optimizer.step()
            time.sleep(0.01)
            if step == 2:
                torch.save(net.state_dict(), "best.pt")
                save_file(net.state_dict(), "model.safetensors")
                os.makedirs("saving/shards")
                torch.save(net.state_dict(), "saving/shards/0.pt")
                os.rename("saving", "checkpoint-2")
                shutil.rmtree("checkpoint-1")
                os.remove("latest"); os.symlink("checkpoint-2", "latest")
                os.link("linked.pt", "link"); open("link", "w").close(); os.remove("link")
                os.system("sed -i s/user/run/ edited; rm $(mktemp -p .)")
                print(step, file=open("log", "a"))
                if os.path.exists("../pause"):
                    open("../paused", "w").close(); time.sleep(600)
    finally:
        torch.save(net.state_dict(), "last.tmp"); os.replace("last.tmp", "last.pt")
"""
CHECKPOINTS = ["best.pt", "checkpoint-1/shards/0.pt", "edited", "last.pt", "linked.pt", "model.safetensors"]


def state(folder: Path) -> dict[str, object]:
    def of(path: Path) -> object:
        return os.readlink(path) if path.is_symlink() else path.is_dir() or (path.read_bytes(), path.stat().st_mtime_ns)

    return {str(path.relative_to(folder)): of(path) for path in folder.rglob("*") if path.name not in ("log", "data")}


def with_checkpoints(job: Job) -> dict[str, object]:
    job.write(SAVES)
    (job.folder / "checkpoint-1/shards").mkdir(parents=True)
    for name in [*CHECKPOINTS, "log"]:
        (job.folder / name).write_text(f"the user's {name}\n")
    (job.folder / "latest").symlink_to("checkpoint-1")
    return state(job.folder)


def test_a_job_that_never_ends_is_stopped_and_its_checkpoints_are_put_back(job: Job) -> None:
    before = with_checkpoints(job)
    stdout, stderr = job.cuwhy_try("--json --fix no-empty-cache")
    answer = json.loads(stdout)
    assert answer["stopped_after"] >= 12
    assert answer["put_back"] == sorted([*CHECKPOINTS, "checkpoint-2/shards/0.pt", "latest"])
    assert state(job.folder) == before
    assert (job.folder / "data").read_text() == "downloaded"
    assert "before its first step, and they stay: data" in stderr
    assert "may hold values from runs with a fix: log" in stderr


def test_an_interrupted_run_is_undone(job: Job) -> None:
    before = with_checkpoints(job)
    (job.folder.parent / "pause").touch()
    process = job.start_try("")
    while not (job.folder.parent / "paused").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert "interrupted" in process.communicate()[1]
    assert state(job.folder) == before


def test_ranks_under_torchrun_stop_together(job: Job) -> None:
    job.write("""
        torch.distributed.init_process_group("gloo", f"file://{os.environ['CUWHY_TRY']}/store",
            world_size=2, rank=int(os.environ["RANK"]))
        net = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
        optimizer = torch.optim.AdamW(net.parameters())
        while True:
            launch()
            net(torch.randn(4)).sum().backward()
            optimizer.step()
            time.sleep(0.01)
    """)
    job.environment["GLOO_SOCKET_IFNAME"] = "lo"
    torchrun = f"{PYTHON} -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    answer = json.loads(job.cuwhy_try("--json --fix no-empty-cache", f"{torchrun} --local-addr 127.0.0.1 train.py")[0])
    assert answer["stopped_after"] >= 12 and answer["switches"]["before_ns"]
    assert answer["switches"]["plain_deviation"]["losses"] == 0


def test_workers_may_not_persist_if_the_data_set_changes_between_epochs(job: Job) -> None:
    job.write("""
        class Growing(Dataset):
            scale = 1
            def __len__(self): return 2
            def __getitem__(self, at): return torch.ones(4) * self.scale
        net, data = nn.Linear(4, 4), Growing()
        optimizer, loader = torch.optim.SGD(net.parameters(), 0.1), DataLoader(data, num_workers=1)
        for epoch in range(4):
            data.scale = 1 if epoch < 3 else 10
            for batch in loader:
                launch()
                net(batch).sum().backward()
                optimizer.step()
    """)
    (trial,) = json.loads(job.cuwhy_try("--json --fix persistent-workers")[0])["switches"]["trials"]
    assert trial["verdict"] == "breaks"
    assert f"train.py:{job.line('in loader')}: the data set has changed" in trial["note"]


def test_a_whole_run_is_undone_with_its_rights_and_its_new_folder(job: Job) -> None:
    job.write("""
        import shutil
        os.makedirs("runs/first")
        net = nn.Linear(4, 4)
        optimizer = torch.optim.AdamW(net.parameters())
        for step in range(8):
            launch()
            net(torch.randn(4)).sum().backward()
            optimizer.step()
        open("table", "a").truncate(0)
        shutil.rmtree("private")
    """)
    (job.folder / "table").write_text("rows")
    (job.folder / "private").mkdir(0o710)
    (job.folder / "private/best.pt").write_text("weights")
    before = state(job.folder)
    answer = json.loads(job.cuwhy_try("--json --verify true --fix no-empty-cache")[0])
    assert answer["switches"]["obstacle"] is None
    assert state(job.folder) == before
    assert (job.folder / "private").stat().st_mode & 0o777 == 0o710
