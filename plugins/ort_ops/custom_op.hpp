/// The overloads of one name in a library, as one of Ferrule's ops.
#pragma once

#include "overload.hpp"

namespace ferrule::ort_ops {

void register_op(frl_registrar* registrar, const std::string& domain, std::vector<Overload> overloads);

}  // namespace ferrule::ort_ops
