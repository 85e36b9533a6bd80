#include "explain/record_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "diag/text.h"
#include "diag/vendor.h"

namespace belfry::explain {
namespace {

using Json = nlohmann::json;

void append_key(std::string& out, std::string_view name) { out.append(",\"").append(name).append("\":"); }

void append_number(std::string& out, std::string_view name, uint64_t value) {
  append_key(out, name);
  const fmt::format_int digits(value);
  out.append(digits.data(), digits.size());
}

void append_text(std::string& out, std::string_view name, std::string_view text) {
  append_key(out, name);
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; })) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  }
}

std::string text_field(const Json& json, std::string_view name) {
  const auto field = json.find(name);
  return field != json.end() && field->is_string() ? diag::printable(field->get<std::string>()) : "";
}

void read_names(const Json& json, Record& record) {
  const std::string event = text_field(json, "async_event");
  for (uint32_t type = 0; type < diag::kEvents.size(); ++type) {
    record.event = diag::kEvents[type].name == event ? type : record.event;
  }
  for (const auto type : {diag::QpType::kRc, diag::QpType::kUd, diag::QpType::kDci, diag::QpType::kDct}) {
    record.qp_type = name(type) == text_field(json, "qp_type") ? type : record.qp_type;
  }
  for (const auto link : {diag::Link::kInfiniBand, diag::Link::kRoce}) {
    record.link = name(link) == text_field(json, "link") ? link : record.link;
  }
  for (const auto origin : {diag::Origin::kInvalidated, diag::Origin::kPeerTimeout}) {
    record.software =
        diag::headline({.origin = origin}) == text_field(json, "error") ? origin : record.software;
  }
  if (const std::string side = text_field(json, "side"); !side.empty()) {
    record.receive = side == "responder";
  }
}

}  // namespace

const std::string& JsonWriter::explanation(const Record& record) {
  const uint64_t key = kind_key(record);
  for (auto [entry, end] = explanations_.equal_range(key); entry != end; ++entry) {
    const Explanation& known = entry->second;
    if (known.format == record.format && known.link == record.link &&
        known.ever_worked == record.ever_worked) {
      return known.json;
    }
  }
  std::string json;
  append_text(json, "error", title(record));
  if (record.vendor && record.syndrome) {
    const auto info = is_other_adapter(record)
                          ? std::nullopt
                          : diag::vendor_info(static_cast<diag::Syndrome>(*record.syndrome), *record.vendor);
    append_text(json, "vendor_meaning", info ? info->meaning : "unknown");
    append_text(json, "vendor_grade", info ? name(info->grade) : "unknown");
  }
  const diag::Advice advice = advise(record);
  append_text(json, "at_fault", name(advice.blame));
  append_text(json, "cause", advice.cause);
  append_text(json, "check", advice.check);

  constexpr size_t kMaxKept = 1024;
  if (explanations_.size() == kMaxKept) {
    explanations_.clear();
  }
  return explanations_
      .emplace(key, Explanation{record.format, record.link, record.ever_worked, std::move(json)})
      ->second.json;
}

void JsonWriter::append(const Record& record, std::string& out) {
  out.append(R"({"format":")").append(name(record.format)).append(1, '"');
  if (!record.file.empty()) {
    append_text(out, "file", record.file);
  }
  if (record.line != 0) {
    append_number(out, "line", record.line);
  }
  if (record.count != 1) {
    append_number(out, "count", record.count);
  }
  for (const auto& field : kNumberFields) {
    if (const Number& value = record.*field.member) {
      append_number(out, field.name, *value);
    }
  }
  for (const auto& field : kTextFields) {
    if (const std::string& text = record.*field.member; !text.empty()) {
      append_text(out, field.name, text);
    }
  }
  if (record.event) {
    append_text(out, "async_event", diag::event_info(*record.event).name);
  }
  if (record.receive) {
    append_text(out, "side", *record.receive ? "responder" : "requester");
  }
  if (record.qp_type) {
    append_text(out, "qp_type", name(*record.qp_type));
  }
  if (record.link) {
    append_text(out, "link", name(*record.link));
  }
  if (record.ever_worked) {
    append_key(out, "ever_worked");
    out += *record.ever_worked ? "true" : "false";
  }
  if (!record.missing.empty()) {
    append_key(out, "missing");
    out += Json(record.missing).dump();
  }
  out.append(explanation(record)).append("}\n");
}

std::optional<Record> read_report_json(std::string_view line) {
  // Every line that is read comes here, so most must leave without a search.
  if (!line.starts_with('{') && !line.ends_with('}')) {
    return std::nullopt;
  }
  line.remove_prefix(std::min(line.find(R"({"time":)"), line.size()));
  if (!line.contains(R"("at_fault":)")) {
    return std::nullopt;
  }
  const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    return std::nullopt;
  }
  Record record{.format = Format::kBelfry};
  for (const auto& field : kNumberFields) {
    if (const auto value = json.find(field.name); value != json.end() && value->is_number_unsigned()) {
      record.*field.member = value->get<uint32_t>();
    }
  }
  for (const auto& field : kTextFields) {
    record.*field.member = text_field(json, field.name);
  }
  if (const auto list = json.find("evidence");
      list != json.end() && !list->empty() && list->front().is_string()) {
    record.evidence = diag::printable(list->front().get<std::string>());
  }
  if (const auto worked = json.find("ever_worked"); worked != json.end() && worked->is_boolean()) {
    record.ever_worked = worked->get<bool>();
  }
  read_names(json, record);
  return record;
}

}  // namespace belfry::explain
