// Saves of one path that meet each other, a kill, a fork or a load.

#include "checkpoint/fileSteps.h"
#include "checkpoint/fixture.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace tensorhold::test
{
namespace
{

enum class Form
{
    kSINGLE,
    kSHARDED,
    kNPY
};

constexpr std::array kForms{Form::kSINGLE, Form::kSHARDED, Form::kNPY};

class Replace : public CheckpointFixture
{
protected:
    using Action = std::function<void()>;

    //! Every element is `value`. `whenWritten` runs once the data is on the disk, before anything is renamed.
    void save(Form form, std::int32_t value, Action const& whenWritten = {}) const
    {
        Values const values(4, value);
        auto const ref = refOf(values, ITensor::makeShape({4}));
        SaveOptions options;
        options.shardBytes = form == Form::kSHARDED ? 1 : kMiB;
        options.progress = [&, isDue = true](std::size_t done, std::size_t total) mutable
        {
            if (whenWritten && done == total && std::exchange(isDue, false))
            {
                whenWritten();
            }
        };
        if (form == Form::kNPY)
        {
            saveNpy(ref, mFile, {}, options);
            return;
        }
        saveSafetensors(std::array{NamedTensor{"a", ref}, NamedTensor{"b", ref}}, mFile, {}, options);
    }

    //! The value of all elements, or -1 for a mix.
    [[nodiscard]] std::int32_t valueOf(Checkpoint const& checkpoint) const
    {
        std::set<std::int32_t> seen;
        for (auto const& [name, tensor] : checkpoint.load(mManager, MemoryType::kCPU))
        {
            seen.insert(bufferCast<std::int32_t>(*tensor), bufferCast<std::int32_t>(*tensor) + tensor->getSize());
        }
        return seen.size() == 1 ? *seen.begin() : -1;
    }

    //! The files in the folder that are no part of the checkpoint.
    [[nodiscard]] std::set<std::string> listStrays() const
    {
        auto names = listFiles();
        auto const files = Checkpoint{mFile}.getFiles();
        for (auto const& file : files)
        {
            names.erase(std::filesystem::path{file}.filename());
        }
        if (files.size() > 1)
        {
            names.erase("unet.safetensors.index.json");
        }
        return names;
    }

    void expectOnly(std::int32_t value) const
    {
        EXPECT_EQ(valueOf(Checkpoint{mFile}), value);
        EXPECT_EQ(listStrays(), std::set<std::string>{});
    }

    static pid_t startChild(Action const& action)
    {
        auto const child = fork();
        if (child == 0)
        {
            detail::logFailure(
                [&]
                {
                    action();
                    _exit(EXIT_SUCCESS);
                });
            _exit(EXIT_FAILURE);
        }
        return child;
    }

    static bool wasKilled(pid_t child)
    {
        int status = 0;
        waitpid(child, &status, 0);
        EXPECT_TRUE(status == 0 || WIFSIGNALED(status));
        return WIFSIGNALED(status);
    }

    static void die()
    {
        raise(SIGKILL);
    }

    //! False if the save has fewer steps, and so has ended.
    [[nodiscard]] bool killSaveAt(int step, Form form, std::int32_t value) const
    {
        return wasKilled(startChild(
            [&]
            {
                AtFileStep const kill{step, die};
                save(form, value);
            }));
    }

    //! Not model.safetensors, which a folder prefers whatever else it has.
    std::string const mFile = mFolder.path("unet.safetensors");
};

TEST_F(Replace, ASaveKilledAtAnyStepLeavesAWholeCheckpointAndTheNextOneClearsUp)
{
    for (auto const earlier : {Form::kSINGLE, Form::kSHARDED})
    {
        for (auto const killed : kForms)
        {
            for (auto const next : {Form::kSINGLE, Form::kSHARDED})
            {
                int step = 0;
                for (save(earlier, 1); killSaveAt(step, killed, 2); save(earlier, 1))
                {
                    SCOPED_TRACE(testing::PrintToString(std::tuple{earlier, killed, next, step++}));
                    EXPECT_GT(valueOf(Checkpoint{mFile}), 0);
                    EXPECT_GT(valueOf(Checkpoint{mFolder.path()}), 0);
                    save(next, 3);
                    expectOnly(3);
                }
                EXPECT_GT(step, 5);
                expectOnly(2);
            }
        }
    }
}

TEST_F(Replace, ASaveKilledWhileItClearsUpLosesNothing)
{
    save(Form::kSHARDED, 1);
    for (int step = 0; killSaveAt(step, Form::kSHARDED, 2); ++step)
    {
        auto const value = valueOf(Checkpoint{mFile});
        for (int early = 0; early < 12; ++early)
        {
            ASSERT_TRUE(killSaveAt(early, Form::kSHARDED, 3));
            EXPECT_EQ(valueOf(Checkpoint{mFile}), value);
        }
        save(Form::kSHARDED, 1);
        expectOnly(1);
    }
}

TEST_F(Replace, AnIndexThatIsRenamedAfterAKillKeepsItsShards)
{
    auto const kept = mFolder.path("best.safetensors.index.json");
    for (auto const killed : kForms)
    {
        std::set<std::int32_t> keptValues;
        int step = 0;
        for (save(Form::kSHARDED, 1); killSaveAt(step, killed, 2); save(Form::kSHARDED, 1))
        {
            SCOPED_TRACE(testing::PrintToString(std::tuple{killed, step++}));
            if (std::rename((mFile + ".index.json").c_str(), kept.c_str()) == 0)
            {
                auto const value = valueOf(Checkpoint{kept});
                save(Form::kSHARDED, 3);
                EXPECT_EQ(valueOf(Checkpoint{kept}), value);
                EXPECT_EQ(listStrays().size(), 3); // That index and its two shards.
                keptValues.insert(value);
                std::ranges::for_each(
                    listStrays(), [&](auto const& name) { std::filesystem::remove(mFolder.path(name)); });
            }
        }
        EXPECT_EQ(keptValues.size(), killed == Form::kSHARDED ? 2 : 1);
    }
}

TEST_F(Replace, ALockThatAnotherUserLeftInAStickyFolderStopsNoSave)
{
    ASSERT_TRUE(wasKilled(startChild([&] { save(Form::kSHARDED, 1, die); })));
    gProtectsExistingFiles = true;
    EXPECT_NO_THROW(save(Form::kSHARDED, 2));
    gProtectsExistingFiles = false;
    expectOnly(2);
}

TEST_F(Replace, TheRoomOfAKilledSaveIsFreedBeforeTheNextOneWrites)
{
    ASSERT_TRUE(wasKilled(startChild([&] { save(Form::kSHARDED, 1, die); })));
    auto const left = listFiles();
    save(Form::kSHARDED, 2,
        [&]
        {
            for (auto const& name : listFiles())
            {
                EXPECT_TRUE(!left.contains(name) || name.ends_with(".lock")) << name;
            }
        });
    expectOnly(2);
}

TEST_F(Replace, AUsersFilesStayEvenUnderTheNameOfAKilledSavesShard)
{
    std::set<std::string> const mine{
        "unet-00001-of-00002.safetensors", "unet-00001-of-00003.safetensors", ".tensorhold-notes.tmp"};
    save(Form::kSINGLE, 1);
    for (int step = 0; killSaveAt(step, Form::kSHARDED, 2) && !listFiles().contains("unet.safetensors.index.json");
         ++step)
    {
        for (auto const& name : mine)
        {
            static_cast<void>(mFolder.write(name, "mine"));
        }
        save(Form::kSINGLE, 1);
        EXPECT_EQ(listStrays(), mine) << step;
        std::filesystem::remove(mFolder.path("unet-00001-of-00002.safetensors"));
    }
}

TEST_F(Replace, ASaveLeavesARunningOneAloneAndTheLastToFinishRemains)
{
    for (auto const outer : kForms)
    {
        for (auto const inner : kForms)
        {
            save(outer, 1,
                [&]
                {
                    save(inner, 2);
                    EXPECT_EQ(valueOf(Checkpoint{mFile}), 2);
                    EXPECT_FALSE(wasKilled(startChild([&] { save(inner, 3); })));
                    EXPECT_TRUE(wasKilled(startChild([&] { save(inner, 4, die); })));
                    EXPECT_EQ(valueOf(Checkpoint{mFile}), 3);
                });
            expectOnly(1);
        }
    }
}

TEST_F(Replace, ThreadsThatSaveAndLoadAtOnceSeeOnlyWholeCheckpoints)
{
    save(Form::kSHARDED, 1);
    std::atomic<int> savers{4};
    std::vector<std::jthread> threads;
    for (int thread = 1; thread <= 4; ++thread)
    {
        threads.emplace_back(
            [&, thread]
            {
                for (int round = 0; round < 20; ++round)
                {
                    EXPECT_NO_THROW(save((thread + round) % 3 == 0 ? Form::kSINGLE : Form::kSHARDED, thread));
                }
                --savers;
            });
    }
    while (savers > 0)
    {
        ASSERT_GT(valueOf(Checkpoint{mFile}), 0);
        ASSERT_GT(valueOf(Checkpoint{mFolder.path()}), 0);
    }
    EXPECT_EQ(listStrays(), std::set<std::string>{});
}

TEST_F(Replace, ProcessesThatFinishTogetherLeaveOneWholeCheckpoint)
{
    for (auto const other : kForms)
    {
        // Each rank says on `written` that its data is on the disk, and goes on once `released` is closed.
        std::array<int, 2> written{};
        std::array<int, 2> released{};
        ASSERT_EQ(pipe(written.data()) + pipe(released.data()), 0);
        char byte = 0;
        auto const awaitOthers = [&]
        {
            close(released[1]);
            static_cast<void>(write(written[1], &byte, 1) == 1 && ::read(released[0], &byte, 1) == 0);
        };
        std::vector<pid_t> ranks;
        for (int rank = 1; rank <= 6; ++rank)
        {
            ranks.push_back(startChild([&] { save(rank % 2 == 0 ? Form::kSHARDED : other, rank, awaitOthers); }));
            EXPECT_EQ(::read(written[0], &byte, 1), 1);
        }
        for (auto const descriptor : {written[0], written[1], released[0], released[1]})
        {
            close(descriptor);
        }
        EXPECT_EQ(std::ranges::count_if(ranks, wasKilled), 0);
        EXPECT_GT(valueOf(Checkpoint{mFile}), 0);
        EXPECT_EQ(listStrays(), std::set<std::string>{});
    }
}

TEST_F(Replace, OpeningGivesOneWholeCheckpointWhateverIsSavedAtAnyOfItsSteps)
{
    // The second of two saves gets the shards' first names again.
    for (auto const& forms : std::vector<std::vector<Form>>{{Form::kSHARDED}, {Form::kSINGLE, Form::kSHARDED}})
    {
        int step = 0;
        for (bool wasReached = true; wasReached; ++step)
        {
            save(Form::kSINGLE, 1);
            save(Form::kSHARDED, 1);
            std::optional<Checkpoint> opened;
            {
                AtFileStep const saving{step, [&] { std::ranges::for_each(forms, [&](Form form) { save(form, 2); }); }};
                opened.emplace(mFile);
                wasReached = saving.wasReached();
            }
            EXPECT_GT(valueOf(*opened), 0) << step;
        }
        EXPECT_GT(step, 3);
    }
}

TEST_F(Replace, TheChildOfAKilledSaveKeepsNoneOfItsLocks)
{
    save(Form::kSHARDED, 1);
    for (int step = 0;; ++step)
    {
        // The orphan says on `started` that it runs, and lives until `alive` is closed.
        std::array<int, 2> started{};
        std::array<int, 2> alive{};
        ASSERT_EQ(pipe(started.data()) + pipe(alive.data()), 0);
        auto const leaveOrphanAndDie = [&]
        {
            char byte = 0;
            startChild(
                [&]
                {
                    close(alive[1]);
                    static_cast<void>(write(started[1], &byte, 1) == 1 && ::read(alive[0], &byte, 1) == 0);
                });
            static_cast<void>(::read(started[0], &byte, 1) == 1);
            die();
        };
        bool const isKilled = wasKilled(startChild(
            [&]
            {
                AtFileStep const kill{step, leaveOrphanAndDie};
                save(Form::kSHARDED, 2);
            }));
        save(Form::kSHARDED, 3);
        expectOnly(3);
        for (auto const descriptor : {started[0], started[1], alive[0], alive[1]})
        {
            close(descriptor);
        }
        if (!isKilled)
        {
            break;
        }
    }
}

TEST_F(Replace, AChildForkedWithinASaveNeitherContinuesItNorRemovesItsFiles)
{
    bool isChild = false;
    auto const outcome = throwsWith<Error>(
        [&]
        {
            save(Form::kSHARDED, 1,
                [&]
                {
                    auto const child = fork();
                    isChild = child == 0;
                    EXPECT_TRUE(isChild || !wasKilled(child));
                });
        },
        {"forked"});
    if (isChild)
    {
        _exit(outcome ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    expectOnly(1);
}

TEST_F(Replace, WithoutLocksNoSaveIsTakenForKilled)
{
    gLacksFileLocks = true;
    EXPECT_NO_THROW(save(Form::kSHARDED, 1, [&] { save(Form::kSHARDED, 2); }));
    gLacksFileLocks = false;
    expectOnly(1);
}

TEST_F(Replace, ASaveThatFailsAmongItsRenamesTakesItsShardsBack)
{
    save(Form::kSHARDED, 1);
    auto const removeHiddenData = [&]
    {
        for (auto const& name : listFiles())
        {
            if (name.ends_with(".tmp"))
            {
                std::filesystem::remove(mFolder.path(name));
            }
        }
    };
    int failures = 0;
    for (int step = 0; valueOf(Checkpoint{mFile}) == 1; ++step)
    {
        try
        {
            AtFileStep const spoiling{step, removeHiddenData};
            save(Form::kSHARDED, 2);
        }
        catch (Error const&)
        {
            ++failures;
            expectOnly(1);
            continue;
        }
        if (failures == 0)
        {
            save(Form::kSHARDED, 1); // The step came before the first file was made.
        }
    }
    EXPECT_GE(failures, 3);
    expectOnly(2);
}

} // namespace
} // namespace tensorhold::test
