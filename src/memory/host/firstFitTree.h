#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

namespace tensorhold
{

//! Free runs in order of position, able to find the first of a given size in logarithmic time. It is a treap whose
//! nodes belong to the caller, so nothing here allocates or throws.
//! Invariants: a search tree by position; a max-heap by priority; `largest` is the largest size in a node's subtree.
class FirstFitTree
{
public:
    struct Node
    {
        // The caller sets these two, and leaves them alone while the node is in the tree.
        std::uint64_t position{};
        std::size_t size{};

        std::size_t largest{};
        std::uint_fast32_t priority{};
        Node* left{};
        Node* right{};
    };

    void insert(Node& node) noexcept;
    void erase(Node const& node) noexcept;

    //! The node of least position that has at least `size`. Null if there is none.
    [[nodiscard]] Node* findFirst(std::size_t size) const noexcept;

private:
    Node* mRoot{};
    std::minstd_rand mPriorities;
};

} // namespace tensorhold
