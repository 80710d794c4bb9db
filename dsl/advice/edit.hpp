// Changes a module as a one-line edit of its source would.
#pragma once

#include <functional>
#include <optional>

#include "dsl/advice/edit_sites.hpp"

namespace meshard {

// The operations that `is_removed` picks have no result, or one that is their operand.
void remove_identities(ir::Module& module, const std::function<bool(const ir::Operation&)>& is_removed);

// With no sharding, a constraint is taken out.
void apply_edit(ir::Module& module, const EditSite& site, const std::optional<Sharding>& sharding);

}  // namespace meshard
