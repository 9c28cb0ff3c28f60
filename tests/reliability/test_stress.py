"""Programs that are built to find faults in filesystems."""

import pytest

from support.durability import IS_LONG, remount
from support.project import shell
from support.sandboxed import inside

# Those that touch nothing but files in the folder that they are given.
STRESSORS = """access chdir chmod chown copy-file dentry dir dirdeep dirmany fallocate fcntl filename
    flock fpunch hdd link lockf lockofd rename seek symlink touch utime"""
FIO = "fio --name=check --size={size} --verify=crc32c --verify_fatal=1 --verify_state_save=0 --minimal {job}"
FIO_JOBS = [
    "--filename=random --rw=randwrite --bsrange=512-300k --fsync=64",
    "--filename=mapped.log --rw=randwrite --bs=16k --ioengine=mmap",
    "--filename=direct --rw=write --bs=1m --direct=1",
    "--filename=queued.log --rw=randwrite --bs=64k --direct=1 --ioengine=libaio --iodepth=16",
]


def test_fio_reads_back_what_it_wrote(project):
    project.write({".gitignore": "*.log"})
    commands = [FIO.format(size="64m" if IS_LONG else "4m", job=job) for job in FIO_JOBS]
    shell("\n".join(commands), project.mount())
    shell("\n".join(f"{command} --verify_only" for command in commands), remount(project))
    inside(project, "\n".join(commands), "sandboxed")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("place", ["mount", "run"])
def test_stress_ng_finds_no_fault(project, place):
    amount = "--timeout 3" if IS_LONG else "--timeout 1 --$each-ops 2"
    sizes = (
        "--hdd-bytes 4m --fallocate-bytes 4m --seek-size 4m --dir-dirs 64 --dirdeep-inodes 200 --dentries 64"
    )
    stressors = STRESSORS.split() if IS_LONG else ["dentry", "fcntl", "hdd", "rename"]
    # Workers of fcntl share a folder, which the first to finish removes, so a short run has only one.
    script = f"""for each in {" ".join(stressors)}; do
        workers=2; [ $each != fcntl ] || workers={2 if IS_LONG else 1}
        stress-ng --$each $workers {amount} {sizes} --verify --temp-path .
    done"""
    if place == "run":
        inside(project, script)
    else:
        shell(script, project.mount())
