// Tensors, given to another process.

#include "group/world.h"
#include "support/blockedStream.h"
#include "support/child.h"
#include "support/graph.h"
#include "support/internal.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

namespace tensorhold::test
{
namespace
{

ITensor::SharedPtr makeShareable(MemoryType memory, std::int64_t bytes, std::uint8_t byte)
{
    Shape const shape{1, {bytes}};
    auto tensor = memory == MemoryType::kGPU ? ITensor::SharedPtr{std::make_shared<ShareableDeviceTensor>(shape, kByte)}
                                             : std::make_shared<ShareableHostTensor>(shape, kByte);
    writeBytes(tensor->data(), byte, bytes);
    return tensor;
}

//! Rank 0 shares a tensor, and keeps only a weak pointer to it.
std::string offer(Rank const& rank, MemoryType memory, std::weak_ptr<ITensor>& watched, int importers = 1)
{
    auto const tensor = rank.index == 0 ? makeShareable(memory, 100, 7) : nullptr;
    watched = tensor;
    return rank.broadcast(0, tensor ? shareTensor(tensor, {.importers = importers}) : "");
}

TEST(Share, BothSidesSeeOneMemoryThroughAnyLayout)
{
    for (auto const memory : kBothMemories)
    {
        runRanks(2,
            [memory](Rank const& rank)
            {
                if (rank.index == 0)
                {
                    auto const tensor = makeShareable(memory, 12, 7);
                    auto const view = TensorRef::of(*tensor).reshape({2, {3, 4}}).flip(0).narrow(1, 1, 2);
                    static_cast<void>(rank.broadcast(0, shareTensor(view, tensor, {.isReadOnly = true})));
                    static_cast<void>(rank.broadcast(0, shareTensor(view.narrow(0, 0, 0), nullptr)));
                    rank.meet();
                    EXPECT_EQ(readBytes(tensor->data(), 12), (Bytes{7, 7, 7, 7, 7, 7, 7, 7, 7, 1, 1, 7}));
                    return;
                }
                auto const imported = openShared(rank.broadcast(0, ""));
                EXPECT_TRUE(imported.isReadOnly && imported.ref.memory == memory && imported.ref.type == kByte);
                EXPECT_TRUE(ITensor::shapeEquals(imported.ref.shape, {2, {3, 2}}));
                EXPECT_EQ(imported.ref.strides.d[0], -4);
                writeBytes(imported.ref.data, 1, 2);
                auto const empty = openShared(rank.broadcast(0, "")).ref;
                EXPECT_EQ(std::pair(empty.getSize(), empty.memory), std::pair(0UL, memory));
                rank.meet();
            });
    }
}

TEST(Share, TheMemoryIsKeptUntilEveryImporterHasLetGoOrDied)
{
    for (auto const memory : kBothMemories)
    {
        World world{3,
            [memory](Rank const& rank)
            {
                std::weak_ptr<ITensor> watched;
                auto const ticket = offer(rank, memory, watched, 2);
                if (rank.index == 1)
                {
                    EXPECT_EQ(readBytes(openShared(ticket).toTensor()->data(), 100), Bytes(100, 7));
                }
                rank.meet();
                auto const imported = rank.index == 2 ? openShared(ticket) : ImportedTensor{};
                rank.meet();
                std::this_thread::sleep_for(50ms);
                EXPECT_EQ(watched.expired(), rank.index != 0);
                rank.meet();
                if (rank.index == 2)
                {
                    std::raise(SIGKILL);
                }
                EXPECT_TRUE(eventually([&] { return watched.expired(); }));
                if (rank.index == 0)
                {
                    EXPECT_THROW_WITH(openShared(ticket), Error, "spent");
                }
            }};
        EXPECT_TRUE(world.endsWell(2));
    }
}

TEST(Share, AnImporterLetsGoOnlyOnceItsGpuIsDone)
{
    runRanks(2,
        [](Rank const& rank)
        {
            common::setDevice(0);
            prepareGates();
            std::weak_ptr<ITensor> watched;
            auto const ticket = offer(rank, MemoryType::kGPU, watched);
            if (rank.index == 1)
            {
                auto imported = openShared(ticket);
                BlockedStream busy;
                fillDevice(imported.ref.data, 1, 100, busy);
                busy.releaseAfter();
                imported = {};
                EXPECT_TRUE(busy.isReleased());
            }
            EXPECT_TRUE(eventually([&] { return watched.expired(); }));
            rank.meet();
        });
}

TEST(Share, AnImportDroppedDuringACaptureIsLetGoAtATrimAfterIt)
{
    runRanks(2,
        [](Rank const& rank)
        {
            common::setDevice(0);
            std::weak_ptr<ITensor> watched;
            auto const ticket = offer(rank, MemoryType::kGPU, watched);
            if (rank.index == 1)
            {
                auto imported = openShared(ticket);
                auto& pool = DevicePool::forDevice(0);
                CudaStream const stream;
                CapturedGraph graph{stream, CU_STREAM_CAPTURE_MODE_GLOBAL};
                imported = {};
                pool.trim();
                rank.meet();
                rank.meet();
                graph.end();
                pool.trim();
            }
            else
            {
                rank.meet();
                std::this_thread::sleep_for(50ms);
                EXPECT_FALSE(watched.expired());
                rank.meet();
            }
            EXPECT_TRUE(eventually([&] { return watched.expired(); }));
            rank.meet();
        });
}

TEST(Share, ASlowOwnerHoldsUpNoImporterAndOnlySuccessSpendsATicket)
{
    runRanks(3,
        [](Rank const& rank)
        {
            if (rank.index == 2)
            {
                setenv("TENSORHOLD_STANDIN_DEVICES", "0", 1);
                setenv("CUDA_VISIBLE_DEVICES", "", 1);
            }
            static std::atomic<int> stage;
            auto const tensor = rank.index == 0 ? makeShareable(MemoryType::kGPU, 100, 7) : nullptr;
            auto const ticketFor = [&](std::shared_ptr<void> const& owner)
            { return tensor ? shareTensor(TensorRef::of(*tensor), owner) : ""; };
            auto const slowEnd = [](void*) { stage = 1, static_cast<void>(eventually([] { return stage == 2; })); };
            auto const slow = rank.broadcast(0, tensor ? ticketFor({nullptr, slowEnd}) : "");
            auto const other = rank.broadcast(0, ticketFor(nullptr));
            if (rank.index == 1)
            {
                declineTicket(slow);
            }
            if (rank.index == 2)
            {
                EXPECT_THROW_WITH(openShared(other), Error, "no GPU");
            }
            EXPECT_TRUE(rank.index != 0 || eventually([] { return stage == 1; }));
            rank.meet();
            if (rank.index == 1)
            {
                auto const imported = openShared(other, 10s);
                EXPECT_EQ(readBytes(imported.ref.data, 100), Bytes(100, 7));
            }
            rank.meet();
            stage = 2;
        });
}

TEST(Share, AnImportOutlivesAKilledExporterButATicketDoesNot)
{
    for (auto const memory : kBothMemories)
    {
        World world{2,
            [memory](Rank const& rank)
            {
                std::weak_ptr<ITensor> watched;
                auto const ticket = offer(rank, memory, watched, 1000000);
                auto imported = rank.index == 1 ? openShared(ticket) : ImportedTensor{};
                rank.meet();
                if (rank.index == 0)
                {
                    std::raise(SIGKILL);
                }
                auto const isGone
                    = [&] { return throwsWith<Error>([&] { return openShared(ticket); }, {"has ended"}); };
                EXPECT_TRUE(eventually([&] { return static_cast<bool>(isGone()); }));
                EXPECT_EQ(readBytes(imported.ref.data, 100), Bytes(100, 7));
                imported = {};
                EXPECT_TRUE(isGone());
            }};
        EXPECT_TRUE(world.endsWell(0));
    }
}

TEST(Share, AStoppedExporterHoldsUpNoDestructorAndLaterHearsOfEach)
{
    runRanks(2,
        [](Rank const& rank)
        {
            constexpr int kImports = 2000;
            std::weak_ptr<ITensor> first;
            std::weak_ptr<ITensor> second;
            auto const ticket = offer(rank, MemoryType::kCPU, first, kImports);
            auto const otherTicket = offer(rank, MemoryType::kCPU, second);
            auto const exporter = std::stoi(rank.broadcast(0, std::to_string(getpid())));
            ImportedTensor keepsTheConnection;
            if (rank.index == 1)
            {
                keepsTheConnection = openShared(otherTicket);
                std::vector<ImportedTensor> imports(kImports);
                std::ranges::generate(imports, [&] { return openShared(ticket); });
                kill(exporter, SIGSTOP);
                EXPECT_TRUE(eventually(
                    [&] {
                        return static_cast<bool>(
                            throwsWith<Error>([&] { return openShared(ticket, 100ms); }, {"within 100 ms"}));
                    }));
                imports.clear();
                kill(exporter, SIGCONT);
                EXPECT_EQ(readBytes(openShared(otherTicket).ref.data, 100), Bytes(100, 7));
            }
            rank.meet();
            EXPECT_TRUE(eventually([&] { return first.expired(); }));
            EXPECT_EQ(second.expired(), rank.index != 0);
            rank.meet();
        });
}

//! That it can be exported is shown by every other test here.
TEST(Share, ShareableAndGroupMemoryIsAlignedAndCapableOfRdmaAsNcclAsks)
{
    runRanks(2,
        [](Rank const& rank)
        {
            auto const group = rank.join();
            MulticastBuffer const ofGroup{kKiB, kByte, group.getDomain(), group};
            auto const shareable = makeShareable(MemoryType::kGPU, kKiB, 0);
            int hasRdma{};
            require(cuDeviceGetAttribute(
                &hasRdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, common::getDevice()));
            for (auto const* const data : std::array<void const*, 2>{ofGroup.data(), shareable->data()})
            {
                auto const address = reinterpret_cast<CUdeviceptr>(data);
                EXPECT_EQ(address % (2 * kMiB), 0U);
                int isCapable{};
                require(cuPointerGetAttribute(&isCapable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, address));
                EXPECT_EQ(isCapable, hasRdma);
            }
        });
}

TEST(Share, ATicketWithAnyByteWrongGetsNothingAndARevokedOneNoMore)
{
    runRanks(2,
        [](Rank const& rank)
        {
            std::weak_ptr<ITensor> watched;
            auto const ticket = offer(rank, MemoryType::kCPU, watched);
            auto const before = Holdings::now();
            // The three tokens. One byte follows them, which tells a map from a tensor.
            for (auto index = ticket.size() - 49; rank.index == 1 && index < ticket.size() - 1; ++index)
            {
                auto forged = ticket;
                forged[index] ^= 1;
                EXPECT_THROW(static_cast<void>(openShared(forged)), Error) << "byte " << index;
            }
            EXPECT_TRUE(rank.index == 0 || Holdings::now() == before);
            EXPECT_THROW_WITH(openShared(ticket.substr(1)), Error, "a ticket has");
            EXPECT_THROW_WITH(openShared(std::string(ticket.size(), 'x')), Error, "no ticket");
            rank.meet();
            if (rank.index == 0)
            {
                EXPECT_TRUE(revokeTicket(ticket));
                EXPECT_TRUE(watched.expired());
                EXPECT_FALSE(revokeTicket(ticket));
            }
            else
            {
                EXPECT_THROW_WITH(revokeTicket(ticket), Error, "another process");
            }
            rank.meet();
            EXPECT_THROW_WITH(openShared(ticket), Error, "revoked");
            rank.meet();
        });
}

TEST(Share, APooledBlockNeedsConsentAndIsNotReusedMeanwhile)
{
    runRanks(2,
        [](Rank const& rank)
        {
            if (rank.index == 1)
            {
                auto const imported = openShared(rank.broadcast(0, ""));
                rank.meet();
                rank.meet();
                EXPECT_EQ(readBytes(imported.ref.data, 5 * kMiB), Bytes(5 * kMiB, 7));
                return;
            }
            BufferManager const manager;
            auto& pool = DevicePool::forDevice(0);
            rank.takeGpu();
            prepareGates();
            auto const neighbour = manager.gpu(3 * kMiB);
            ITensor::SharedPtr const tensor = manager.gpu(Shape{1, {5 * kMiB}});
            EXPECT_THROW_WITH(shareTensor(tensor), Error, "expose its neighbours");
            EXPECT_THROW_WITH(shareTensor(BufferManager::cpu(Shape{1, {4}})), Error, "shareable");
            EXPECT_THROW_WITH(shareTensor(BufferManager::gpuSync(Shape{1, {4}}), {true}), Error, "shareable");
            EXPECT_THROW_WITH(shareTensor(tensor, {true, 0}), Error, "not 0");
            EXPECT_THROW_WITH(shareTensor(TensorRef::of(neighbour->data(), kByte, {1, {4 * kMiB}}), nullptr, {true}),
                Error, "one live block");

            StreamGate gate{manager.getStream()};
            manager.setMem(*tensor, 7);
            gate.releaseAfter();
            static_cast<void>(rank.broadcast(0, shareTensor(tensor, {.exposeNeighbours = true})));
            EXPECT_TRUE(gate.isReleased());
            rank.meet();
            tensor->release();
            pool.trim();
            manager.setMem(*manager.gpu(5 * kMiB), 9);
            manager.getStream().synchronize();
            EXPECT_EQ(pool.getStats().heldBytes, 5 * kMiB);
            rank.meet();
            EXPECT_TRUE(eventually([&] { return pool.trim(), pool.getStats().heldBytes == 0; }));
        });
}

TEST(Share, SixteenGiBAndThousandsOfTensorsFitUnder1024Descriptors)
{
    runRanks(2,
        [](Rank const& rank)
        {
            rlimit const limit{1024, 1024};
            ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
            BufferManager const manager;
            auto const pass = [&](std::int64_t bytes)
            {
                ITensor::SharedPtr const tensor = rank.index == 0 ? manager.gpu(Shape{1, {bytes}}) : nullptr;
                for (std::int64_t offset = 0; tensor && offset < bytes; offset += 64 * kMiB)
                {
                    writeBytes(tensor->data(offset), offset / (64 * kMiB), 1);
                }
                auto const ticket = rank.broadcast(0, tensor ? shareTensor(tensor, {.exposeNeighbours = true}) : "");
                return rank.index == 1 ? openShared(ticket) : ImportedTensor{};
            };
            auto const huge = pass(16 * kGiB);
            for (std::size_t step = 0; rank.index == 1 && step < 256; ++step)
            {
                ASSERT_EQ(readBytes(static_cast<std::byte*>(huge.ref.data) + step * 64 * kMiB, 1), Bytes(1, step));
            }
            std::vector<ImportedTensor> many(1100);
            std::ranges::generate(many, [&] { return pass(256); });
            rank.meet();
        });
}

TEST(Share, OneTicketTakesAMapAndOnlyTheRightCallOpensIt)
{
    runRanks(2,
        [](Rank const& rank)
        {
            std::weak_ptr<ITensor> watched;
            if (rank.index == 0)
            {
                ITensor::TensorMap const tensors{{"onGpu", makeShareable(MemoryType::kGPU, 100, 7)},
                    {"onHost", makeShareable(MemoryType::kCPU, 100, 8)}};
                watched = tensors.at("onHost");
                EXPECT_THROW_WITH(shareTensors(ITensor::TensorMap{{"absent", nullptr}}), Error, "'absent' is null");
                EXPECT_THROW_WITH(openSharedTensors(shareTensor(tensors.at("onGpu"))), Error, "use openShared");
                static_cast<void>(rank.broadcast(0, shareTensors(tensors)));
            }
            else
            {
                auto const ticket = rank.broadcast(0, "");
                EXPECT_THROW_WITH(openShared(ticket), Error, "use openSharedTensors");
                auto const imported = openSharedTensors(ticket);
                EXPECT_EQ(imported.size(), 2U);
                for (auto const& [name, tensor] : imported)
                {
                    EXPECT_EQ(tensor.ref.memory, name == "onGpu" ? MemoryType::kGPU : MemoryType::kCPU);
                    EXPECT_EQ(readBytes(tensor.ref.data, 100), Bytes(100, name == "onGpu" ? 7 : 8));
                }
            }
            EXPECT_TRUE(eventually([&] { return watched.expired(); }));
            rank.meet();
        });
}

TEST(Share, AnImporterUnmapsWhatItHasKeptWhenTheExporterDies)
{
    SKIP_UNLESS_STAND_IN("it counts mappings");
    World world{2,
        [](Rank const& rank)
        {
            BufferManager const manager;
            ITensor::SharedPtr const tensor = rank.index == 0 ? manager.gpu(Shape{1, {5 * kMiB}}) : nullptr;
            auto const ticket = rank.broadcast(0, tensor ? shareTensor(tensor, {.exposeNeighbours = true}) : "");
            auto const before = liveObjects();
            if (rank.index == 1)
            {
                static_cast<void>(openShared(ticket));
                EXPECT_GT(liveObjects().mappings, before.mappings);
            }
            rank.meet();
            if (rank.index == 0)
            {
                std::raise(SIGKILL);
            }
            EXPECT_TRUE(eventually([&] { return liveObjects().reservations == before.reservations; }));
            EXPECT_EQ(liveObjects().mappings, before.mappings);
        }};
    EXPECT_TRUE(world.endsWell(0));
}

TEST(Share, AForkedChildEndsNoLeaseOfItsParent)
{
    runRanks(2,
        [](Rank const& rank)
        {
            std::weak_ptr<ITensor> watched;
            auto const ticket = offer(rank, MemoryType::kCPU, watched);
            auto imported = rank.index == 1 ? openShared(ticket) : ImportedTensor{};
            if (rank.index == 1)
            {
                EXPECT_TRUE(succeedsInAChild(
                    [&]
                    {
                        imported = {};
                        return true;
                    }));
            }
            rank.meet();
            std::this_thread::sleep_for(50ms);
            EXPECT_EQ(watched.expired(), rank.index != 0);
            rank.meet();
        });
}

TEST(Share, AFailedDriverCallLeaksNothing)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    runRanks(2,
        [](Rank const& rank)
        {
            common::setDevice(0);
            setLogLevel(LogLevel::kOFF);
            std::weak_ptr<ITensor> watched;
            auto const ticket = offer(rank, MemoryType::kGPU, watched, 1000);
            auto const scenario = [&](InjectedFault& fault)
            {
                auto const before = Holdings::now();
                std::shared_ptr<void const> made;
                detail::logFailure(
                    [&] {
                        made = rank.index == 1 ? openShared(ticket).owner
                                               : std::make_shared<ShareableDeviceTensor>(Shape{1, {8}}, kByte);
                    });
                fault.disarm();
                EXPECT_TRUE(made || fault.fired());
                // A fault that does not stop it has hit the release of a handle.
                bool const mayLeak = made && fault.fired();
                made.reset();
                EXPECT_TRUE(mayLeak || Holdings::now().objects == before.objects) << fault.function();
            };
            EXPECT_GT(failEachCallInTurn(scenario), 5U);
            rank.meet();
        });
}

} // namespace
} // namespace tensorhold::test
