/// The execution provider of one session.
#pragma once

#include "partition.hpp"

namespace ferrule::ort {

class Provider : public OrtEp {
 public:
  Provider(std::string name, Ort::ConstSessionOptions options, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const;

  std::string name_;
  Settings settings_;
};

}  // namespace ferrule::ort
