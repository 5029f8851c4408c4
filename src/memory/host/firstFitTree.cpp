#include "memory/host/firstFitTree.h"

#include <algorithm>
#include <utility>

namespace tensorhold
{
namespace
{

using Node = FirstFitTree::Node;

std::size_t largestIn(Node const* tree) noexcept
{
    return tree != nullptr ? tree->largest : 0;
}

Node* withChildren(Node* node, Node* left, Node* right) noexcept
{
    node->left = left;
    node->right = right;
    node->largest = std::max({node->size, largestIn(left), largestIn(right)});
    return node;
}

//! The nodes before `position`, and the rest.
std::pair<Node*, Node*> split(Node* tree, std::uint64_t position) noexcept
{
    if (tree == nullptr)
    {
        return {};
    }
    if (tree->position < position)
    {
        auto const [before, rest] = split(tree->right, position);
        return {withChildren(tree, tree->left, before), rest};
    }
    auto const [before, rest] = split(tree->left, position);
    return {before, withChildren(tree, rest, tree->right)};
}

//! All of `first` lies before all of `second`.
Node* join(Node* first, Node* second) noexcept
{
    if (first == nullptr || second == nullptr)
    {
        return first != nullptr ? first : second;
    }
    return first->priority > second->priority ? withChildren(first, first->left, join(first->right, second))
                                              : withChildren(second, join(first, second->left), second->right);
}

} // namespace

void FirstFitTree::insert(Node& node) noexcept
{
    node.priority = mPriorities();
    auto const [before, after] = split(mRoot, node.position);
    mRoot = join(join(before, withChildren(&node, nullptr, nullptr)), after);
}

void FirstFitTree::erase(Node const& node) noexcept
{
    auto const [before, rest] = split(mRoot, node.position);
    mRoot = join(before, split(rest, node.position + 1).second);
}

FirstFitTree::Node* FirstFitTree::findFirst(std::size_t size) const noexcept
{
    for (auto* node = mRoot; node != nullptr && node->largest >= size;)
    {
        if (largestIn(node->left) >= size)
        {
            node = node->left;
        }
        else if (node->size >= size)
        {
            return node;
        }
        else
        {
            node = node->right;
        }
    }
    return nullptr;
}

} // namespace tensorhold
