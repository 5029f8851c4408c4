// Allocates, views, copies and prints a tensor: on the GPU if there is one, else on the CPU.

#include <tensorhold/tensorhold.h>

#include <iostream>
#include <vector>

using namespace tensorhold;

int main()
try
{
    auto const hasGpu = common::getDeviceCount() > 0;
    auto const memory = hasGpu ? MemoryType::kGPU : MemoryType::kCPU;
    std::cout << (hasGpu ? "Running on the GPU.\n" : "Running on the CPU, since no GPU is available.\n");

    // A manager allocates, fills and copies in the order of its stream.
    BufferManager const manager;
    ITensor::SharedPtr const cache = manager.allocate(memory, ITensor::makeShape({4, 3}), DataType::kFLOAT);
    manager.setZero(*cache);

    // A slice is a view: it shares the tensor's memory and keeps it alive.
    auto const middleRows = ITensor::slice(cache, 1, 2);
    std::vector<float> const values{1, 2, 3, 4, 5, 6};
    manager.copy(values.data(), *middleRows);
    std::cout << "\nThe tensor, after a copy into rows 1 and 2:\n" << *cache;

    // A copy to the CPU is complete on return.
    auto const row = manager.copyFrom(*ITensor::at(cache, {2}), MemoryType::kCPU);
    std::cout << "\nRow 2 ends in " << bufferCast<float>(*row)[2] << ".\n";
    std::cout << MemoryCounters::getInstance().toString() << '\n';
}

catch (std::exception const& error)
{
    std::cerr << "quickstart: " << error.what() << '\n';
    return 1;
}
