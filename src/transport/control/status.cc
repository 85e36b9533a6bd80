#include "transport/control/status.h"

#include <nlohmann/json.hpp>

namespace belfry::control {
namespace {

using Json = nlohmann::ordered_json;

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json as_object(const std::vector<Counter>& counters) {
  Json object = Json::object();
  for (const Counter& counter : counters) {
    object[counter.name] = counter.value;
  }
  return object;
}

}  // namespace

// The library finds these by argument-dependent lookup.
static void to_json(Json& json, const PeerStatus& peer) {
  json = {{"peer", peer.peer},       {"qpn", peer.qpn},
          {"state", peer.state},     {"outstanding", peer.outstanding},
          {"pending", peer.pending}, {"oldest", peer.oldest}};
}

static void from_json(const Json& json, PeerStatus& peer) {
  json.at("peer").get_to(peer.peer);
  json.at("qpn").get_to(peer.qpn);
  json.at("state").get_to(peer.state);
  json.at("outstanding").get_to(peer.outstanding);
  json.at("pending").get_to(peer.pending);
  json.at("oldest").get_to(peer.oldest);
}

static void to_json(Json& json, const InterfaceStatus& interface) {
  json = {{"transport", interface.transport},
          {"device", interface.device},
          {"endpoints", interface.endpoints},
          {"counters", as_object(interface.counters)},
          {"peers", interface.peers}};
}

static void from_json(const Json& json, InterfaceStatus& interface) {
  json.at("transport").get_to(interface.transport);
  json.at("device").get_to(interface.device);
  json.at("endpoints").get_to(interface.endpoints);
  for (const auto& [name, value] : json.at("counters").get_ref<const Json::object_t&>()) {
    interface.counters.push_back({name, value.get<uint64_t>()});
  }
  json.at("peers").get_to(interface.peers);
}

std::string counters_json(int pid, std::string_view host, const InterfaceStatus& interface) {
  return one_line({{"pid", pid},
                   {"transport", interface.transport},
                   {"device", interface.device},
                   {"counters", as_object(interface.counters)},
                   {"host", host}});
}

std::string status_json(const ProcessStatus& status) {
  return one_line({{"pid", status.pid},
                   {"program", status.program},
                   {"rank", status.rank ? Json(*status.rank) : Json()},
                   {"log_level", status.log_level},
                   {"interfaces", status.interfaces}});
}

std::optional<ProcessStatus> parse_status(std::string_view json) try {
  const Json object = Json::parse(json);
  ProcessStatus status;
  object.at("pid").get_to(status.pid);
  object.at("program").get_to(status.program);
  if (const Json& rank = object.at("rank"); !rank.is_null()) {
    status.rank = rank.get<int>();
  }
  object.at("log_level").get_to(status.log_level);
  object.at("interfaces").get_to(status.interfaces);
  return status;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace belfry::control
