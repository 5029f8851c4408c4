#include <tensorhold/interop/torch.h>
#include <tensorhold/interop/torchView.h>

#include <iostream>
#include <vector>

using namespace tensorhold;

int main()
{
    std::vector<float> values{1, 2, 3};
    auto const sum = TorchView::of(Torch::buffer(IBuffer::wrap(values)).sum());
    std::cout << "sum " << *bufferCast<float>(*sum) << '\n';
}
