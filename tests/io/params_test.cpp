#include <algorithm>
#include <random>

#include "dsl/params/alignment.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

using namespace meshard;

namespace {

// "[0:2] [8:10]": the chunks of each device under the first rule.
std::vector<std::string> chunks_under(const std::string& yaml, const Shape& shape, const char* mesh) {
  const Rules rules = read_rules(parse_yaml(yaml, "r.yaml"));
  const auto map = index_map_of(apply_rule(rules, rules.rules[0], shape, read_mesh(mesh)).layout, shape);
  std::vector<std::string> texts(map->devices.back() + 1);
  for (int chunk = 0; chunk < map->size(); ++chunk) texts[map->devices[chunk]] += box_text(map->box(chunk));
  return texts;
}

std::string listed(const std::string& yaml) {
  std::string text;
  for (const Parameter& parameter : read_tree(parse_yaml(yaml, "t.yaml")).parameters)
    text += parameter.name + "=" + type_text(parameter.type) + " ";
  return text;
}

std::string problems_of(const std::string& tree, const std::string& yaml, const char* mesh) {
  const std::vector<Parameter> parameters = read_tree(parse_yaml(tree, "t.yaml")).parameters;
  const Rules rules = read_rules(parse_yaml(yaml, "r.yaml"));
  std::string text;
  for (const std::string& problem :
       alignment_problems(parameters, place_tree(parameters, read_mesh(mesh), Policy::Rules, rules)))
    text += problem + "\n";
  return text;
}

using Texts = std::vector<std::string>;

}  // namespace

TEST_CASE("a rule's sharding may be in any notation, or in logical axes") {
  for (const std::string sharding : {"P(None, 'tp')", "[null, tp]", "[embed, heads]", "[None, [heads]]",
                                     "[Shard(1)]", "'{devices=[1,2]<=[2]}'"}) {
    CAPTURE(sharding);
    CHECK(chunks_under("axes: {embed: fsdp, heads: tp}\nrules:\n- match: w\n  sharding: " + sharding, {2, 4},
                       "tp=2") == Texts{"[0:2, 0:2]", "[0:2, 2:4]"});
  }
}

TEST_CASE("sections are split one by one, and a unit is never cut") {
  CHECK(chunks_under("- {match: w, sharding: [tp], sections: 2}", {8}, "tp=2") ==
        Texts{"[0:2][4:6]", "[2:4][6:8]"});
  CHECK(chunks_under("- {match: w, sharding: [tp], unit: 4}", {8}, "tp=4") ==
        Texts{"[0:4]", "[0:4]", "[4:8]", "[4:8]"});
  CHECK(chunks_under("- {match: w, sharding: [tp], unit: 4}", {12}, "tp=2") == Texts{"[0:8]", "[8:12]"});
  CHECK(chunks_under("- {match: w, sharding: [tp], sections: [2, 1, 1], unit: 4}", {16}, "tp=2") ==
        Texts{"[0:4][8:12][12:16]", "[4:8][8:12][12:16]"});
}

TEST_CASE("rules that cannot apply say why") {
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: [tp], sections: 3}", {8}, "tp=2"),
                    mentions("proportions 1:1:1"));
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: [tp], unit: 3, sections: 2}", {8}, "tp=2"),
                    mentions("no multiple of the unit"));
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: [x, y], unit: 2}", {8, 8}, "x=2,y=2"),
                    mentions("dimensions 0 and 1"));
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: [pt]}", {8}, "tp=2"), mentions("'pt' is neither"));
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: [null, tp]}", {8}, "tp=2"),
                    mentions("lists 2 dimensions"));
  CHECK_THROWS_WITH(chunks_under("- {match: w, sharding: \"P(unreduced={'tp'})\"}", {8}, "tp=2"),
                    mentions("SUM mode"));
  CHECK_THROWS_WITH(
      chunks_under("- {match: w, sharding: \"NamedSharding(Mesh('a': 2, 'c': 4), P('c'))\", sections: 3}",
                   {24}, "tp=2"),
      mentions("its own mesh, a=2,c=4"));
  CHECK_THROWS_WITH(chunks_under("version: 2\nrules: []", {8}, "tp=2"), mentions("version 2"));
}

TEST_CASE("a tree's keys and positions make the names") {
  CHECK(listed("layers: [&a {wq: 'bf16[8,8]'}, *a]\nb: [4, 2]\nc: {shape: [], dtype: int32}") ==
        "layers.0.wq=bf16[8,8] layers.1.wq=bf16[8,8] b=f32[4,2] c=s32[] ");
  CHECK_THROWS_WITH(listed("a: {b: 4x4}\na.b: 4x4"), mentions("t.yaml:2: the name 'a.b' is given twice"));
  CHECK_THROWS_WITH(listed("layers: 12"), mentions("'layers' is a number"));
  CHECK_THROWS_WITH(listed("a: 4x4\nb: f33[4]"), mentions("t.yaml:2"));
  Texts names = {"h.10.a", "h.2.b", "h.2", "h.02.a", "g", "h.1"};
  std::ranges::sort(names, natural_less);
  CHECK(names == Texts{"g", "h.1", "h.2", "h.02.a", "h.2.b", "h.10.a"});
}

TEST_CASE("totals are those of the fullest device, and --memory is judged to the byte") {
  const testing::Workspace here;
  // Device 0 holds the most of a, and device 1 of b.
  here.write("t.yaml", "a: u8[3]\nb: u8[10]\n");
  here.write("r.yaml",
             "- {match: a, sharding: [x]}\n- {match: b, sharding: '{0: s_[:3], 1: s_[3:]}'}\n- {match: c, "
             "sharding: P()}\n");
  const testing::Outcome fits =
      here.run("meshard params t.yaml --rules r.yaml --mesh x=2 --memory 8 --format json");
  CHECK(fits.status == 0);
  CHECK_THAT(fits.out, mentions("\"bytes_per_device\": 8,\n  \"fullest_device\": 1"));
  CHECK_THAT(fits.err, mentions("r.yaml:3: the rule for 'c' matches no tensor"));
  CHECK(here.run("meshard params t.yaml --rules r.yaml --mesh x=2 --memory 7B").status == 1);
  CHECK(here.run("meshard params t.yaml --memory lots").status == 2);
}

TEST_CASE("quantised blocks and their scales go to the same devices") {
  CHECK(chunks_under("- {match: w, sharding: [tp], unit: 1}", {2}, "tp=4") ==
        Texts{"[0:1]", "[0:1]", "[1:2]", "[1:2]"});
  CHECK(chunks_under("- {match: w, sharding: [tp], unit: 4}", {22}, "tp=2") == Texts{"[0:12]", "[12:22]"});
  CHECK(chunks_under("- {match: w, sharding: [x, y], unit: [4, 8]}", {10, 6}, "x=2,y=2") ==
        Texts{"[0:8, 0:6]", "[0:8, 0:6]", "[8:10, 0:6]", "[8:10, 0:6]"});
  CHECK(chunks_under("- {match: w, sharding: [x, y], unit: 1}", {3, 1}, "x=2,y=2") ==
        Texts{"[0:2, 0:1]", "[0:2, 0:1]", "[2:3, 0:1]", "[2:3, 0:1]"});
}

TEST_CASE("heads that land apart are named, with the shard counts that keep them together") {
  const std::string heads = "- {match: '*', sharding: [tp], unit: 64}";
  CHECK_THAT(problems_of("q: [576]\nk: [192]\nv: [192]", heads, "tp=4"),
             mentions("'q' and 'k' (and 1 like it) are not aligned") &&
                 mentions("aligned over 1 or 3 shards") && mentions("unit is 192"));
  CHECK(problems_of("q: [576]\nk: [192]", heads, "tp=3").empty());
  CHECK(problems_of("q: [576]\nk: [192]", heads, "tp=9").empty());
  CHECK_THAT(problems_of("q: [576]\nk: [192]", "- {match: q, sharding: [tp], unit: 192}\n" + heads, "tp=4"),
             mentions("uneven") && !mentions("not aligned"));
  CHECK_THAT(
      problems_of("qkv: [960]", "- {match: qkv, sharding: [tp], unit: 64, sections: [3, 1, 1]}", "tp=2"),
      mentions("two parts of 'qkv' are not aligned"));
  CHECK_THAT(problems_of("w: [384]\nscale: [3]", "- {match: '*', sharding: [tp]}", "tp=2"),
             mentions("'scale' has 3 elements over 2 shards"));
}

// The specs are flax.linen.logical_to_mesh_axes'.
TEST_CASE("a list of axis rules falls back as Flax's does") {
  const auto spec = [](const std::string& axes, const std::string& names) {
    const Rules rules =
        read_rules(parse_yaml("axes: " + axes + "\nrules: [{match: w, sharding: " + names + "}]", "r"));
    return apply_rule(rules, rules.rules[0], {8, 8}, read_mesh("a=2,b=2,c=2")).text;
  };
  CHECK(spec("[[p, [b, c]], [q, [a, b]], [q, a]]", "[q, p]") == "P('a', ('b', 'c'))");
  CHECK(spec("[[p, [b, c]], [q, [a, b]], [q, a]]", "[q, other]") == "P(('a', 'b'), None)");
  CHECK(spec("[[p, a], [q, a]]", "[q, p]") == "P(None, 'a')");
  CHECK(spec("(('p', None), ('p', 'a'), ('q', ('a',)),)", "[p, q]") == "P(None, 'a')");
}

TEST_CASE("a regular expression is searched for in the name") {
  const Rules rules =
      read_rules(parse_yaml(R"(- {regex: '^(?!.*lora).*\.w[qk]$', sharding: P()})", "r.yaml"));
  const RuleFinder finder(rules);
  CHECK(finder.first("blk.0.wq") == rules.rules.data());
  CHECK(finder.first("blk.lora.wq") == nullptr);
  CHECK(finder.first("blk.0.wq.bias") == nullptr);
  CHECK_THROWS_WITH(chunks_under("- {regex: '*.w', sharding: P()}", {}, "x=1"),
                    mentions("r.yaml:1: '*.w' is not a regular"));
  CHECK_THROWS_WITH(chunks_under("- {regex: a, match: a, sharding: P()}", {}, "x=1"), mentions("both"));
}

TEST_CASE("the index of patterns misses no match, and offers few others") {
  std::mt19937 random(1);
  const auto joined = [&](const Texts& parts) {
    std::string text;
    for (auto count = 1 + random() % 5; count > 0; --count) text += parts[random() % parts.size()];
    return text;
  };
  const Texts syntax = {"a",   "b",     "ab",   ".",     "\\.",   "*",    "?",    "+", "{0,2}",
                        "{",   "|",     "(",    ")",     "(a|b)", "[ab]", "[]a]", "[", "]",
                        "\\d", "\\x61", "(?i)", "(?!a)", "^",     "$",    "é",    "\\"};
  std::vector<NamePattern> patterns;
  while (patterns.size() < 3000) {
    patterns.push_back({joined(syntax)});
    try {
      patterns.push_back(regex_pattern(patterns.back().text));
    } catch (const Error& error) {
      REQUIRE(error.status == Status::BadInput);
    }
  }
  const auto pointers = [&] {
    std::vector<const NamePattern*> all(patterns.size());
    std::ranges::transform(patterns, all.begin(), [](const NamePattern& pattern) { return &pattern; });
    return all;
  };
  const PatternIndex index(pointers());
  for (int trial = 0; trial < 100; ++trial) {
    const std::string name = joined({"a", "b", "A", ".", "1", "]", "{", "é"});
    const std::vector<std::size_t> offered = index.candidates(name);
    for (std::size_t i = 0; i < patterns.size(); ++i) {
      if (!std::ranges::binary_search(offered, i) && matches(patterns[i], name))
        FAIL(patterns[i].text << " " << name);
    }
  }
  patterns.clear();
  for (int layer = 0; layer < 500; ++layer) {
    const std::string number = std::to_string(layer);
    patterns.insert(
        patterns.end(),
        {{"h." + number + ".w"}, {"*h." + number + ".*"}, regex_pattern("^h\\." + number + "\\.(w|b)")});
  }
  CHECK(PatternIndex(pointers()).candidates("h.7.w") == std::vector<std::size_t>{21, 22, 23});
}

TEST_CASE("a name with a typeset dash is the same name in trees, rules and the REPL") {
  const testing::Workspace here;
  here.write("t.json", R"({"a–b": [4], "=1+1": [2]})");
  here.write("r.yaml", "- {match: 'a–b', sharding: [x]}\n");
  CHECK_THAT(here.run("meshard params t.json --rules r.yaml --mesh x=2 --format tsv").out,
             mentions("\na–b\tf32[4]\tP('x'") && mentions("\n\\=1+1\t"));
  CHECK_THAT(here.run(R"(echo '–load("a–b.npy")' | meshard repl)").err, mentions("cannot open 'a–b.npy'"));
}

TEST_CASE("stored shardings on meshes that differ are refused") {
  const testing::Workspace here;
  here.write("t.yaml",
             "a: {shape: [8], partition_spec: [x], mesh: {axis_names: [x], shape: [2]}}\n"
             "b: {shape: [8], partition_spec: [x], mesh: {axis_names: [x], shape: [4]}}\n");
  CHECK_THAT(here.run("meshard params t.yaml --stored").err, mentions("different meshes, x=2 and x=4"));
  CHECK(here.run("meshard params t.yaml --stored --mesh x=4").status == 0);
  CHECK(here.run("sed -i 's/4/2/' t.yaml; meshard params t.yaml --stored").status == 0);
}
