// One thing to measure, named as in "put_zcopy/4096/completion/endpoints=10".
#pragma once

#include <cstddef>
#include <string>

namespace belfry::bench {

struct Case {
  // Throws std::invalid_argument for a name that it does not understand.
  static Case parse(const std::string& name);

  std::string name;
  std::string operation;
  size_t size = 8;
  size_t burst = 32;        // operations posted between two moves of the adapter
  size_t endpoints = 1;     // used in turn
  size_t idle = 0;          // further endpoints, connected and then left alone
  bool completion = false;  // zero-copy operations ask for one
  bool pending = false;     // the burst comes from the pending queue
  bool reply = false;       // the burst comes from the receiver's handler
  bool traced = false;      // tracing is on
  bool untraced = false;    // tracing was on, and is off again

  // Enough bursts to average out whatever a transport does only now and then.
  size_t rounds() const;
};

}  // namespace belfry::bench
