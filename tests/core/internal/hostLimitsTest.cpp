#include "core/hostLimits.h"

#include "io/scratchFolder.h"

#include <gtest/gtest.h>

namespace tensorhold::test
{
namespace
{

class HostLimits : public testing::Test
{
protected:
    void write(std::string const& name, std::string_view content) const
    {
        std::filesystem::create_directories(std::filesystem::path{mFolder.path(name)}.parent_path());
        static_cast<void>(mFolder.write(name, content));
    }

    ScratchFolder const mFolder;
    std::string const mRoot = mFolder.path();
};

TEST_F(HostLimits, AreNoneWithoutFilesOrWithNonsense)
{
    EXPECT_FALSE(readCpuQuota(mRoot));
    EXPECT_FALSE(readMemoryRoom(mRoot));
    write("proc/self/cgroup", "0::/\n1:cpu:nonsense");
    write("proc/meminfo", "MemAvailable:");
    for (auto const* const text : {"", "max 100000\n", "100000", "100000 0\n", "99999999999999999999999 1", "x y"})
    {
        write("sys/fs/cgroup/cpu.max", text);
        EXPECT_FALSE(readCpuQuota(mRoot)) << text;
    }
    EXPECT_FALSE(readMemoryRoom(mRoot));
}

TEST_F(HostLimits, TheQuotaIsTheLeastAlongThePathInWholeCores)
{
    write("proc/self/cgroup", "0::/pods/a:b/leaf\n");
    write("sys/fs/cgroup/pods/a:b/leaf/cpu.max", "800000 100000\n");
    write("sys/fs/cgroup/pods/a:b/cpu.max", "max 100000\n");
    write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
    EXPECT_EQ(readCpuQuota(mRoot), 8U);
    write("sys/fs/cgroup/pods/cpu.max", "175000 50000\n");
    EXPECT_EQ(readCpuQuota(mRoot), 3U);
    write("sys/fs/cgroup/cpu.max", "1000 100000\n");
    EXPECT_EQ(readCpuQuota(mRoot), 1U);
}

TEST_F(HostLimits, AVersion1ContainerFindsItsQuotaAtTheTop)
{
    write("proc/self/cgroup", "5:cpuset:/set\n4:cpu,cpuacct:/docker/1234\n0::/\n");
    write("sys/fs/cgroup/cpu/set/cpu.cfs_quota_us", "100000\n");
    write("sys/fs/cgroup/cpu/set/cpu.cfs_period_us", "100000\n");
    write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    EXPECT_FALSE(readCpuQuota(mRoot));
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    EXPECT_EQ(readCpuQuota(mRoot), 4U);
}

TEST_F(HostLimits, TheRoomIsTheLeastOfTheMachineAndTheCgroupsAndIncludesFileCache)
{
    write("proc/meminfo", "MemTotal:   100 kB\nMemFree:   1 kB\nMemAvailable:   10 kB\n");
    write("proc/self/cgroup", "0::/a/b\n");
    write("sys/fs/cgroup/a/b/memory.max", "max\n");
    EXPECT_EQ(readMemoryRoom(mRoot)->bytes, 10240U);
    EXPECT_EQ(readMemoryRoom(mRoot)->owner, "the machine");

    write("sys/fs/cgroup/a/memory.max", "9000\n");
    write("sys/fs/cgroup/a/memory.current", "8000\n");
    write("sys/fs/cgroup/a/memory.stat", "anon 5\ninactive_file 300\nactive_file 20\n");
    EXPECT_EQ(readMemoryRoom(mRoot)->bytes, 1320U);
    EXPECT_TRUE(readMemoryRoom(mRoot)->owner.ends_with("/sys/fs/cgroup/a"));
    write("sys/fs/cgroup/a/memory.current", "9999\n");
    EXPECT_EQ(readMemoryRoom(mRoot)->bytes, 0U);
}

TEST_F(HostLimits, TheRoomOfAVersion1CgroupCountsItsChildren)
{
    write("proc/self/cgroup", "4:memory:/a\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "9000\n");
    write("sys/fs/cgroup/memory/a/memory.usage_in_bytes", "8000\n");
    write("sys/fs/cgroup/memory/a/memory.stat", "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 20\n");
    EXPECT_EQ(readMemoryRoom(mRoot)->bytes, 1320U);
}

} // namespace
} // namespace tensorhold::test
