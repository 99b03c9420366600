// A map from patterns to values that finds all patterns matching a subject.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate {

// Removes the first token of `rest`, and returns it.
inline std::string_view PopToken(std::string_view& rest) {
  size_t size = 0;
  while (size < rest.size() && rest[size] != '.') ++size;
  const std::string_view token(rest.data(), size);
  rest.remove_prefix(size < rest.size() ? size + 1 : size);
  return token;
}

// Patterns and subjects must be valid. A match takes one hash lookup per token on each matching
// path, and allocates nothing. Not thread-safe, but const functions may run concurrently.
template <typename Value>
class SubjectTrie {
 public:
  // Adds a default value if the pattern has none. Values never move.
  Value& operator[](std::string_view pattern) {
    Node* node = &root_;
    while (!pattern.empty()) {
      std::unique_ptr<Node>& child = node->GetChild(PopToken(pattern));
      if (child == nullptr) child = std::make_unique<Node>();
      node = child.get();
    }
    if (!node->value) node->value.emplace();
    return *node->value;
  }

  void Erase(std::string_view pattern) { Erase(root_, pattern); }
  bool empty() const { return root_.empty(); }

  // Calls `visit(const Value&)` once for each pattern that matches.
  template <typename Visit>
  void Match(std::string_view subject, Visit&& visit) const {
    if (!wire::IsHiddenFromWildcards(subject)) {
      Match(&root_, subject, visit);
    } else if (const Node* child = root_.FindLiteral(PopToken(subject))) {
      Match(child, subject, visit);
    }
  }

 private:
  struct Node {
    absl::flat_hash_map<std::string, std::unique_ptr<Node>> literals;
    std::unique_ptr<Node> star;
    std::unique_ptr<Node> tail;
    std::optional<Value> value;

    std::unique_ptr<Node>& GetChild(std::string_view token) {
      if (token == "*") return star;
      return token == ">" ? tail : literals[wire::ToAbsl(token)];
    }
    const Node* FindLiteral(std::string_view token) const {
      if (literals.empty()) return nullptr;
      const auto found = literals.find(wire::ToAbsl(token));
      return found == literals.end() ? nullptr : found->second.get();
    }
    bool empty() const { return !value && !star && !tail && literals.empty(); }
  };

  static void Erase(Node& node, std::string_view rest) {
    if (rest.empty()) {
      node.value.reset();
      return;
    }
    const std::string_view token = PopToken(rest);
    std::unique_ptr<Node>& child = node.GetChild(token);
    if (child != nullptr) Erase(*child, rest);
    if (child != nullptr && !child->empty()) return;
    child.reset();
    node.literals.erase(wire::ToAbsl(token));
  }

  template <typename Visit>
  static void Match(const Node* node, std::string_view rest, Visit& visit) {
    while (node != nullptr && !rest.empty()) {
      if (node->tail && node->tail->value) visit(*node->tail->value);
      const std::string_view token = PopToken(rest);
      if (node->star) Match(node->star.get(), rest, visit);
      node = node->FindLiteral(token);
    }
    if (node != nullptr && node->value) visit(*node->value);
  }

  Node root_;
};

}  // namespace subgate
