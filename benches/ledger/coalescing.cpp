// An Oclgrind plugin. For each launch it prints, as JSON, how well waves of 32 work-items use global and local memory.
//
// The nth time that the work-items of one wave run one instruction is one access.

#include <oclgrind/common.h>

#include <oclgrind/Context.h>
#include <oclgrind/Memory.h>
#include <oclgrind/Plugin.h>
#include <oclgrind/WorkItem.h>

#include <algorithm>
#include <array>

namespace {

using oclgrind::Memory;
using oclgrind::WorkItem;

constexpr size_t LANES = 32;
constexpr size_t SECTOR_BYTES = 32;
constexpr size_t LINE_BYTES = 128;
constexpr size_t BANKS = 32;
constexpr size_t BANK_BYTES = 4;

// The bytes that one lane reads or writes.
struct Span {
    size_t address;
    size_t bytes;
};
using Access = std::vector<Span>;

// All the accesses that one wave makes with one instruction.
struct Site {
    std::array<size_t, LANES> times_run = {};
    std::vector<Access> accesses;
};

// The aligned blocks of a size that an access touches, each once.
std::vector<size_t> blocks_of(const Access& access, size_t block_bytes) {
    std::vector<size_t> blocks;
    for (const auto [address, bytes] : access)
        for (size_t block = address / block_bytes; block * block_bytes < address + bytes; block++)
            blocks.push_back(block);
    std::sort(blocks.begin(), blocks.end());
    blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
    return blocks;
}

struct Totals {
    size_t global_accesses = 0;
    size_t distinct_bytes = 0;
    size_t sectors = 0;
    size_t lines = 0;
    size_t bank_cycles = 0;
    size_t least_bank_cycles = 0;

    void add_global(const Access& access) {
        global_accesses++;
        distinct_bytes += blocks_of(access, 1).size();
        sectors += blocks_of(access, SECTOR_BYTES).size();
        lines += blocks_of(access, LINE_BYTES).size();
    }

    // A bank gives one word in a cycle, to any number of lanes.
    void add_local(const Access& access) {
        const std::vector<size_t> words = blocks_of(access, BANK_BYTES);
        std::array<size_t, BANKS> in_bank = {};
        for (const size_t word : words) in_bank[word % BANKS]++;
        bank_cycles += *std::max_element(in_bank.begin(), in_bank.end());
        least_bank_cycles += (words.size() + BANKS - 1) / BANKS;
    }
};

class Coalescing : public oclgrind::Plugin {
    // By wave and instruction.
    using Sites = std::map<std::pair<size_t, const void*>, Site>;
    Sites global_sites;
    Sites local_sites;
    // The bytes loaded from global memory, by the size of the buffer and then by the size of the load.
    std::map<size_t, std::map<size_t, size_t>> bytes_loaded;
    size_t barriers = 0;

    void note(const Memory* memory, const WorkItem* item, Span span) {
        const unsigned space = memory->getAddressSpace();
        if (space != oclgrind::AddrSpaceGlobal && space != oclgrind::AddrSpaceLocal) return;
        Sites& sites = space == oclgrind::AddrSpaceGlobal ? global_sites : local_sites;
        const size_t id = item->getLocalID().x;
        Site& site = sites[{id / LANES, item->getCurrentInstruction()}];
        const size_t nth = site.times_run[id % LANES]++;
        if (nth == site.accesses.size()) site.accesses.emplace_back();
        site.accesses[nth].push_back(span);
    }

    // The size of the loads that bring the most of the largest buffer.
    size_t usual_load() const {
        if (bytes_loaded.empty()) return 0;
        const auto& by_size = bytes_loaded.rbegin()->second;
        const auto brings_less = [](auto left, auto right) { return left.second < right.second; };
        return std::max_element(by_size.begin(), by_size.end(), brings_less)->first;
    }

  public:
    using Plugin::Plugin;

    bool isThreadSafe() const override { return false; }

    void memoryLoad(const Memory* memory, const WorkItem* item, size_t address, size_t bytes) override {
        note(memory, item, {address, bytes});
        if (memory->getAddressSpace() == oclgrind::AddrSpaceGlobal && memory->isAddressValid(address))
            bytes_loaded[memory->getBuffer(address)->size][bytes] += bytes;
    }

    void memoryStore(const Memory* memory, const WorkItem* item, size_t address, size_t bytes,
                     const uint8_t*) override {
        note(memory, item, {address, bytes});
    }

    void workGroupBarrier(const oclgrind::WorkGroup*, uint32_t) override { barriers++; }

    void kernelEnd(const oclgrind::KernelInvocation*) override {
        Totals totals;
        for (const auto& [place, site] : global_sites)
            for (const Access& access : site.accesses) totals.add_global(access);
        for (const auto& [place, site] : local_sites)
            for (const Access& access : site.accesses) totals.add_local(access);
        printf("{\"accesses\": %zu, \"lines\": %zu, \"used bytes\": %zu, \"sector bytes\": %zu, ",
               totals.global_accesses, totals.lines, totals.distinct_bytes, totals.sectors * SECTOR_BYTES);
        printf("\"bank cycles\": %zu, \"least bank cycles\": %zu, \"barriers\": %zu, \"load\": %zu}\n",
               totals.bank_cycles, totals.least_bank_cycles, barriers, usual_load());
        fflush(stdout);
        global_sites.clear();
        local_sites.clear();
        bytes_loaded.clear();
        barriers = 0;
    }
};

Coalescing* plugin;

} // namespace

extern "C" void initializePlugins(oclgrind::Context* context) {
    plugin = new Coalescing(context);
    context->registerPlugin(plugin);
}

extern "C" void releasePlugins(oclgrind::Context* context) {
    context->unregisterPlugin(plugin);
    delete plugin;
}
