// The arrays of a plan as it is written: which copies of each base value exist, and the transfers that make
// more.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "dsl/partition/partition.hpp"
#include "dsl/partition/plan.hpp"

namespace meshard {

// One copy of a base value.
struct CopyKey {
  ir::ValueId base;
  RequirementId requirement;

  auto operator<=>(const CopyKey&) const = default;
};

class ReshardCache {
 public:
  ReshardCache(const Partition& partition, Plan& plan);

  // An array that the next step is to make.
  ArrayId add_array(ir::ValueId value, LayoutId layout);
  void add_step(Step step);
  // Appends a step whose one result is `value` in `layout`.
  ArrayId add_step(Step step, ir::ValueId value, LayoutId layout);
  ArrayId add_alias(ArrayId source, ir::ValueId value, LayoutId layout, const ir::Location& location);
  // An alias where the layouts have the same chunks.
  ArrayId add_transfer(step::Transfer transfer, ir::ValueId value, LayoutId layout,
                       const ir::Location& location);

  void set_made(ir::ValueId base, ArrayId array);
  [[nodiscard]] ArrayId made(ir::ValueId base) const { return bases_[base].made; }

  // Makes sure that devices hold all of these. Halos from one array go in one transfer.
  void fetch(std::span<const CopyKey> keys);
  // After `fetch`: the arrays in which devices find it.
  const std::vector<ArrayId>& sources(CopyKey key) { return copy(key).sources; }
  // An array in exactly the layout of a plain requirement.
  ArrayId exactly(CopyKey key);

  // Makes the value's other copies now, if that lets a larger one go: a gradient is scattered when it is
  // made, not when the optimiser comes to it.
  void shrink(ir::ValueId base);
  // Later uses reshard again from the copy in which the value was made.
  void forget(ir::ValueId base);

  // The halo of `wanted` requirements beside the `held` layouts: its layout, and which of those it draws on.
  struct KnownHalo {
    LayoutId layout;
    std::vector<bool> drawn;
  };
  const KnownHalo& halo(const std::vector<RequirementId>& wanted, const std::vector<LayoutId>& held);

 private:
  struct Copy {
    RequirementId requirement, from;
    bool in_place = false;
    Use first_use;
    std::vector<ArrayId> sources;
    bool fetched = false;
    ArrayId exact;
    std::vector<ArrayId> halos;  // fetched from it
  };
  struct Base {
    ArrayId made;
    bool read_as_made = false;
    std::vector<Copy> copies;  // ascending by requirement
  };
  using Uses = std::vector<std::pair<RequirementId, Use>>;

  void route_base(ir::ValueId base, LayoutId made_layout, Uses& uses);
  Copy& copy(CopyKey key);
  void fetch_one(CopyKey key);
  void fetch_halos(CopyKey from, const std::vector<RequirementId>& wanted);
  ArrayId transfer(ArrayId source, CopyKey key, LayoutId layout);

  const Partition& partition_;
  ReshardCostModel& model_;
  Plan& plan_;
  IdVector<ir::ValueId, Base> bases_;
  IdVector<ArrayId, LayoutId> layouts_;
  Memo<std::pair<std::vector<RequirementId>, std::vector<LayoutId>>, KnownHalo> halos_;
  Memo<std::tuple<const Type*, LayoutId, LayoutId>, std::vector<Phase>> phases_;
};

// Adds the view's sources to what the step reads.
void note_reads(const View& view, Step& step);

// A step that copies a view.
Step copy_step(const Type& type, const Layout& layout, View view, const ir::Location& location);

// All of a value, as it lies in these arrays.
View whole_view(const Type& type, std::vector<ArrayId> sources);

}  // namespace meshard
