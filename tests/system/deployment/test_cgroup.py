"""The defaults that follow the cgroup's limits. The daemon sees a mock tree, in its own mount namespace."""

import os

import harness
from harness import ISOPORTD
from word_size import DEFAULT_MEMORY

MIB = 1 << 20
PROCESSORS = len(os.sched_getaffinity(0))
V1_UNLIMITED = 9223372036854771712

UNSHARE = ["unshare", "--map-root-user", "--mount"]
# The shell becomes the daemon, so /proc/$$ is the daemon's /proc/self.
MOUNT_MOCKS = """mount --bind tree /sys/fs/cgroup && mount --bind cgroup /proc/$$/cgroup &&
                 mount --bind mountinfo /proc/$$/mountinfo && exec "$@" """


def v2_mount(top="/", folder="/sys/fs/cgroup"):
    return f"30 24 0:26 {top} {folder} ro,nosuid shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate\n"


def v1_mount(controllers, top="/"):
    return f"31 24 0:27 {top} /sys/fs/cgroup/{controllers} rw - cgroup cgroup rw,{controllers}\n"


class CgroupTest(harness.SystemTest):
    memory_limit = None

    def write_tree(self, files):
        for name, content in files.items():
            self.write_file(f"tree/{name}", f"{content}\n")

    def start_in(self, cgroup, mounts, files, *arguments):
        if self.run_program(*UNSHARE, "mount", "--bind", ".", "/sys/fs/cgroup").returncode:
            self.skipTest("no user and mount namespaces")
        self.write_file("cgroup", cgroup + "\n")
        self.write_file("mountinfo", "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts)
        self.write_tree(files)
        self.launch_daemon(*UNSHARE, "sh", "-c", MOUNT_MOCKS, "-", ISOPORTD, *arguments)

    def assert_defaults(self, memory, workers=PROCESSORS):
        status = self.status()
        self.assertEqual((status["limits"]["memory"], status["max_workers"]), (memory, workers))


class Version2(CgroupTest):
    def test_a_container_with_a_cgroup_namespace(self):
        self.start_in("0::/", v2_mount(), {"memory.max": 256 * MIB, "cpu.max": "50000 100000"})
        self.assert_defaults(128 * MIB, 1)

    def test_without_limits_the_machine_decides(self):
        self.start_in("0::/", v2_mount(),
                      {"memory.max": "max", "memory.high": "max", "cpu.max": "max 100000"})
        self.assert_defaults(DEFAULT_MEMORY)

    def test_limits_above_the_machines_change_nothing(self):
        self.start_in("0::/", v2_mount(), {"memory.max": 1 << 50, "cpu.max": "500000000 100000"})
        self.assert_defaults(DEFAULT_MEMORY)

    def test_a_quota_is_rounded_up(self):
        self.start_in("0::/", v2_mount(), {"cpu.max": "100001 100000"})
        self.assert_defaults(DEFAULT_MEMORY, min(2, PROCESSORS))

    def test_the_lowest_of_the_ancestors_counts_and_a_sibling_does_not(self):
        self.start_in("0::/a.slice/b:c.slice/d.service", v2_mount(), {
            "a.slice/memory.max": 512 * MIB, "a.slice/cpu.max": "20000 20000",
            "a.slice/b:c.slice/memory.max": 200 * MIB, "a.slice/b:c.slice/cpu.max": "max 100000",
            "a.slice/b:c.slice/d.service/memory.max": 400 * MIB,
            "a.slice/b:c.slice/other.service/memory.max": 64 * MIB})
        self.assert_defaults(100 * MIB, 1)

    def test_memory_high_counts(self):
        self.start_in("0::/", v2_mount(), {"memory.max": 256 * MIB, "memory.high": 100 * MIB})
        self.assert_defaults(50 * MIB)

    def test_a_mount_of_part_of_the_tree_in_another_place(self):
        self.start_in("0::/pod one/inner", v2_mount(r"/pod\040one", r"/sys/fs/cgroup/my\040tree"),
                      {"my tree/inner/memory.max": 256 * MIB})
        self.assert_defaults(128 * MIB)

    def test_a_mount_of_an_unrelated_cgroup_does_not_count(self):
        self.start_in("0::/pod10", v2_mount("/pod1"), {"memory.max": 256 * MIB})
        self.assert_defaults(DEFAULT_MEMORY)

    def test_a_process_moved_out_of_its_namespace_is_not_held_to_the_namespaces_limit(self):
        self.start_in("0::/../elsewhere", v2_mount(), {"memory.max": 256 * MIB})
        self.assert_defaults(DEFAULT_MEMORY)

    def test_in_a_mount_from_outside_the_namespace_only_the_top_is_known_to_be_an_ancestor(self):
        self.start_in("0::/a", v2_mount("/../.."), {"memory.max": 256 * MIB, "a/memory.max": 64 * MIB})
        self.assert_defaults(128 * MIB)

    def test_the_standard_folder_is_read_when_no_mount_is_listed(self):
        self.start_in("0::/a", "", {"a/memory.max": 256 * MIB})
        self.assert_defaults(128 * MIB)

    def test_files_that_make_no_sense_are_no_limits(self):
        self.start_in("nonsense\n0::/", " - \n1 - cgroup2 a b\n" + v2_mount(),
                      {"memory.max": "", "memory.high": "-5", "cpu.max": "1000 0"})
        self.assert_defaults(DEFAULT_MEMORY)


class Version1(CgroupTest):
    def test_a_container_without_a_cgroup_namespace(self):
        (self.folder / "tree").mkdir()
        (self.folder / "tree/cpu").symlink_to("cpu,cpuacct")
        self.start_in("5:cpuset:/\n4:memory:/docker/f00/inner\n3:cpu,cpuacct:/docker/f00\n0::/",
                      v1_mount("memory", "/docker/f00") + v1_mount("cpu,cpuacct", "/docker/f00"), {
                          "memory/memory.limit_in_bytes": 512 * MIB,
                          "memory/inner/memory.limit_in_bytes": 256 * MIB,
                          "memory/docker/memory.limit_in_bytes": 64 * MIB,  # a container inside this one
                          "cpu,cpuacct/cpu.cfs_quota_us": 100000, "cpu,cpuacct/cpu.cfs_period_us": 100000})
        self.assert_defaults(128 * MIB, 1)

    def test_without_limits_the_machine_decides(self):
        self.start_in("4:memory:/\n3:cpu:/", v1_mount("memory") + v1_mount("cpu"), {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
        self.assert_defaults(DEFAULT_MEMORY)

    def test_the_limit_of_a_hidden_ancestor_counts(self):
        self.start_in("4:memory:/", v1_mount("memory"), {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {256 * MIB}\ntotal_cache 0"})
        self.assert_defaults(128 * MIB)

    def test_each_controller_may_be_in_another_version(self):
        self.start_in("4:memory:/a\n0::/b", v1_mount("memory") + v2_mount("/", "/sys/fs/cgroup/unified"),
                      {"memory/a/memory.limit_in_bytes": 256 * MIB, "unified/b/cpu.max": "1000 100000"})
        self.assert_defaults(128 * MIB, 1)


class Settings(CgroupTest):
    LIMITS = {"memory.max": 256 * MIB, "cpu.max": "50000 100000"}

    def test_what_is_set_wins(self):
        self.write_file("isoport.json", '{"workers": {"max": 3}}')
        self.start_in("0::/", v2_mount(), self.LIMITS, "--config", "isoport.json", "--limit", "memory=200MiB")
        self.assert_defaults(200 * MIB, 3)

    def test_a_reload_follows_limits_that_have_changed(self):
        self.write_file("isoport.json", "{}")
        self.start_in("0::/", v2_mount(), self.LIMITS, "--config", "isoport.json")
        self.write_tree({"memory.max": 512 * MIB, "cpu.max": "max 100000"})
        self.assertIn("limits.memory", self.observer.request("reload")["changed"])
        self.assert_defaults(256 * MIB)
