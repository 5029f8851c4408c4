#pragma once

#include "memory/residency/backup.h"

#include <span>
#include <vector>

namespace tensorhold
{

//! The contents of ranges of one GPU's memory, in pinned chunks. When it ends, the chunks are kept for the next
//! backup, until Pressure asks for pinned memory.
class PinnedBackup final : public Backup
{
public:
    //! `ranges` are in address order, and no work uses them.
    PinnedBackup(int device, std::span<Range const> ranges);

    void restore(std::span<Range const> ranges) const override;

private:
    //! The chunks that this backup has taken. They return to the idle ones when it ends.
    class Chunks
    {
    public:
        Chunks() = default;
        Chunks(Chunks&&) = default;
        Chunks& operator=(Chunks&&) = delete;
        ~Chunks();

        //! It may be shorter or longer than `wanted`.
        [[nodiscard]] std::span<std::byte> add(std::size_t wanted);

    private:
        std::vector<std::span<std::byte>> mAll;
    };

    struct Saved
    {
        Range range;
        std::byte* copy;
    };

    int mDevice;
    Chunks mChunks;
    std::vector<Saved> mSaved; //!< In address order.
};

} // namespace tensorhold
