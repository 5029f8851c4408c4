#pragma once

#include "standin/memory.h"

#include <sys/types.h>

#include <array>
#include <functional>

// One sparse file holds all of a process's pages, and offsets are never reused. An exported descriptor is that file,
// positioned at the page. So, as with the real driver, a page that is imported keeps no descriptor of its own.

namespace tensorhold::standin
{

inline constexpr std::size_t kGranularity = std::size_t{2} << 20;
inline constexpr std::size_t kMulticastGranularity = 2 * kGranularity;

struct PageFile
{
    explicit PageFile(int opened);
    PageFile(PageFile const&) = delete;
    PageFile& operator=(PageFile const&) = delete;
    ~PageFile();

    //! Null unless this process has a page of that file.
    [[nodiscard]] static std::shared_ptr<PageFile> find(ino_t identity);

    int descriptor;
    ino_t inode{};
};

//! What all processes know of a page or a multicast object. It lies before the page in the file.
struct PageRecord
{
    struct Member
    {
        bool isAdded;
        ino_t file; //!< The file that holds the bound page.
        off_t page;
        std::size_t offset; //!< In the object.
        std::size_t bytes;  //!< 0 if nothing is bound.
    };

    std::size_t bytes;
    int device;
    int holders;
    unsigned int teamSize; //!< 0 for memory.
    std::array<Member, kMostDevices> members;

    [[nodiscard]] unsigned int countAdded() const noexcept;
};

//! Physical memory or a multicast object. It lives while any process has a handle or a mapping.
struct Page
{
    //! Makes a new page, or with a `team` size, a multicast object.
    Page(Device& owner, std::size_t size, bool exportable, unsigned int team = 0);
    //! Imports another process's page.
    explicit Page(int descriptor);
    Page(Page const&) = delete;
    Page& operator=(Page const&) = delete;
    ~Page();

    //! Runs `action` on the record, with other processes locked out.
    void withRecord(std::function<void(PageRecord&)> const& action);

    std::shared_ptr<PageFile> file;
    off_t offset{};
    Device* device{};
    std::size_t bytes{};
    unsigned int teamSize{};
    bool isExportable = true;
    //! The address of the mapping that was made first, or 0 once that is unmapped. The next new mapping then takes its
    //! place.
    CUdeviceptr leadMapping{};
    bool isRdmaCapable{};
    CUmemAllocationHandleType handleTypes{}; //!< Those requested of cuMemCreate.
    bool isImported{};
    bool hasRecord{};
    int bindings{}; //!< How many of this process's multicast bindings use this page, as the memory or as the object.
    std::array<std::weak_ptr<Page>, kMostDevices> bound{};
};

[[nodiscard]] Handles<CUmemGenericAllocationHandle, Page>& pages();

//! Refuses where the real driver would block: until every device has been added to the object.
void needWholeTeam(Page& object);

//! Runs `visit` on each device's copy of some bytes at a multicast address, and writes them back.
void forEachReplica(
    Device const& user, CUdeviceptr address, std::size_t bytes, std::function<void(void*)> const& visit);

} // namespace tensorhold::standin
