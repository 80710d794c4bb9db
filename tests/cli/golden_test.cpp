// meshard test, and above all that it fails when it should.
#include "cli/golden/diff.hpp"
#include "cli/golden/migration.hpp"
#include "dsl/support/text.hpp"
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

namespace meshard {
namespace {

using testing::Workspace;

const std::string kProgram =
    "mesh m(x=2)\ninput a: f32[4] sharded P(\"x\") = arange()\noutput r sharded P() = a\n";

TEST_CASE("a golden file is missing, then written, then matched, then differs") {
  const Workspace here;
  here.write("tests/deep/a b.shard", kProgram);
  const testing::Outcome missing = here.run("meshard test tests");
  CHECK(missing.status == 1);
  CHECK_THAT(missing.out, mentions("tests/deep/a b.golden is missing"));

  CHECK(here.run("meshard test tests --update").out == "updated tests/deep/a b.shard\n1 test: 1 updated\n");
  CHECK(here.read("tests/deep/a b.golden") ==
        here.run("cd tests/deep && meshard plan 'a b.shard'").out + "[golden format 2]\n");
  CHECK(here.run("LC_ALL=C COLUMNS=20 meshard test \"$PWD/tests\" --jobs 3").out == "1 test: 1 passed\n");
  CHECK(here.run("sed -i 's/$/\\r/' tests/deep/*; meshard test tests ./tests/deep/*").out ==
        "1 test: 1 passed\n");

  const testing::Outcome changed = here.run("sed -i 's/x=2/x=4/' tests/deep/*.shard; meshard test tests");
  CHECK(changed.status == 1);
  CHECK_THAT(changed.out, mentions("\n  -") && mentions("\n  +") && mentions("1 test: 1 failed"));
}

TEST_CASE("a path without tests is a failure") {
  const Workspace here;
  CHECK(here.run("meshard test .").status == 1);
  CHECK(here.run("meshard test nowhere").status == 2);
}

TEST_CASE("--update blesses no failed assertion and no error that was not asked for") {
  const Workspace here;
  here.write(
      "t.shard",
      GENERATE(kProgram + "assert count() == 0\n", kProgram + "assert allclose(r, [0, 1, 2, 4])\n",
               kProgram + "b = c\n", "# test: plan\n" + kProgram + "assert count() == 0\n",
               "# test: ! plan\n" + kProgram, "# test: test .\n" + kProgram, "# test: plan 'x\n" + kProgram));
  CHECK(here.run("meshard test . --update").status == 1);
  CHECK_FALSE(here.has("t.golden"));
}

TEST_CASE("test lines choose commands, flags and expected errors") {
  const Workspace here;
  here.write("flags.shard", "# test: -D N=3\nconst N = 1\n" + kProgram + "assert allclose(r[N], 3)\n");
  here.write("two.shard", "# About it.\n\n# test: hlo\n# test: layout 6 \"P('x')\" --mesh x=3\n" + kProgram);
  here.write("error.shard", "# test: plan\n" + kProgram + "b = c\n");
  here.write("assert.shard", "# test: ! plan\n" + kProgram + "assert count() == 0\n");
  REQUIRE(here.run("meshard test . --update").status == 0);
  CHECK_THAT(here.read("two.golden"), mentions("HloModule") && mentions("{devices=[3]<=[3]}"));
  CHECK_THAT(here.read("error.golden"), mentions("error.shard:5") && mentions("[exit status 2]"));
  CHECK_THAT(here.read("assert.golden"), mentions("[exit status 1]"));
  CHECK(here.run("meshard test .").out == "4 tests: 4 passed\n");
  CHECK(here.run("sed -i '$d' error.shard; meshard test error.shard").status == 1);
}

TEST_CASE("a test's own cluster takes the place of the command line's") {
  const Workspace here;
  here.write("a.shard", "# test: --hardware h100\n" + kProgram);
  REQUIRE(here.run("meshard test . --update").status == 0);
  CHECK(here.run("meshard test . --topology $SOURCE/examples/topologies/two-workstations.yaml").out ==
        "1 test: 1 passed\n");
}

TEST_CASE("the JUnit report keeps names as text") {
  const Workspace here;
  here.write("good.shard", kProgram);
  REQUIRE(here.run("meshard test . --update").status == 0);
  here.write("<a&\"\x1b>.shard", kProgram);
  CHECK(here.run("meshard test . --junit report.xml").status == 1);
  CHECK_THAT(here.read("report.xml"),
             mentions(R"(tests="2" failures="1")") && mentions(R"(name="&lt;a&amp;&quot;\x1b&gt;.shard")"));
}

TEST_CASE("the JUnit report never replaces a test") {
  const Workspace here;
  here.write("a.shard", kProgram);
  here.write("b.shard", kProgram);
  CHECK(here.run("meshard test --junit *.shard").status == 2);
  CHECK(here.read("a.shard") == kProgram);
}

TEST_CASE("a diff shows each change with its context") {
  using Lines = std::vector<std::string>;
  CHECK(diff_lines("a\nb\n", "a\nb").empty());
  CHECK(diff_lines("", "a\n") == Lines{"@@ -1 +1 @@", "+a"});
  CHECK(diff_lines("a\n1\n2\n3\n4\n5\n6\n7\nb\n", "A\n1\n2\n3\n4\n5\n6\n7\n") ==
        Lines{"@@ -1 +1 @@", "-a", "+A", " 1", " 2", " 3", "@@ -6 +6 @@", " 5", " 6", " 7", "-b"});
}

TEST_CASE("every kind of assertion on elements is checked") {
  const std::string assertion = GENERATE("all(r == 2)", "r[0] == 2", "r > 1", "allclose(r, 2)");
  const Workspace here;
  here.write("a.shard", "output r = ones(2)\nassert " + assertion + "\n");
  CHECK_THAT(here.run("meshard plan a.shard").err, mentions("checked only by 'meshard run'"));
  CHECK(here.run("meshard test a.shard --update").status == 1);
  CHECK(here.run("sed -i 's/ones(2)/ones(2) * 2/' a.shard; meshard test a.shard --update").status == 0);
}

TEST_CASE("a golden file that cannot be written is a run-time failure, and a broken link is named") {
  const Workspace here;
  here.write("a.shard", kProgram);
  const std::string locked = "chmod 555 .; $([ $UID = 0 ] && echo setpriv --bounding-set=-dac_override) ";
  CHECK(here.run(locked + "meshard test a.shard --update").status == 3);
  REQUIRE(here.run("chmod 755 .").status == 0);

  CHECK_THAT(here.run("ln -s gone b.shard; meshard test . --update").err,
             mentions("b.shard' is a link to no file"));
}

TEST_CASE("a worker ends with the process that started it") {
  const std::string command = GENERATE("meshard test slow.shard", "meshard repl < slow.shard");
  const Workspace here;
  here.write("slow.shard", "assert allclose(sum(ones((1000000000, 1000000))), 1)\n");
  const testing::Outcome outcome = here.run(command + R"( & parent=$!
    busy() { for pid; do (( $(cut -d' ' -f14 /proc/$pid/stat) > 50 )) && echo $pid; done; }
    for _ in {1..600}; do worker=$(busy $(cat /proc/$parent/task/*/children)); [[ $worker ]] && break; sleep 0.1; done
    [[ $worker ]] || exit 5
    kill -KILL $parent
    for _ in {1..100}; do grep -qs '^State:.[RS]' /proc/$worker/status || exit 0; sleep 0.1; done
    kill -KILL $worker; exit 6)");
  CHECK(outcome.status == 0);
}

TEST_CASE("--update warns of an error that it records as the answer") {
  const Workspace here;
  here.write("a.shard", "# test: explain gone.txt\n");
  const testing::Outcome outcome = here.run("meshard test . --update");
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, mentions("warning: a.shard") && mentions("cannot open"));
}

TEST_CASE("a released file of a dearer plan passes with a note, and a marked one is compared exactly") {
  const Workspace here;
  here.write("a.shard", kProgram);
  const std::string page = here.run("meshard plan a.shard").out;
  REQUIRE_THAT(page, mentions("Moved:   16 B") && mentions("Memory:  24 B"));
  const auto test_against = [&](const std::string& golden) {
    here.write("a.golden", golden);
    return here.run("meshard test a.shard");
  };
  CHECK(test_against(page).err.empty());
  const std::string dearer =
      replaced(replaced(page, "all-gather", "exchange"), "Moved:   16 B", "Moved:   1.5 KiB");
  const testing::Outcome passed = test_against(dearer);
  CHECK(passed.status == 0);
  CHECK_THAT(passed.err, mentions("note: a.shard has another plan"));
  CHECK(test_against(dearer + "[golden format 2]\n").status == 1);
  CHECK(test_against(replaced(dearer, "Memory:  24 B", "Memory:  23 B")).status == 1);
  CHECK(test_against(replaced(page, "Moved:   16 B", "Moved:   15 B")).status == 1);
  CHECK(test_against(replaced(dearer, "P('x')", "P('y')")).status == 1);

  here.write("a.golden", dearer);
  CHECK(here.run("meshard test a.shard --update").status == 0);
  CHECK(here.read("a.golden") == page + "[golden format 2]\n");
}

TEST_CASE("a released report may have gained keys, but no value and no cost") {
  const std::string then =
      R"({"values": {"a": {"spec": "P"}}, "steps": [1], "bytes_moved": 8, "peak_bytes_per_device": 4, "live_at_peak": []})";
  const auto with = [&](const char* from, const char* to) {
    return match_released(then, replaced(then, from, to), true);
  };
  CHECK(with(R"("P")", R"("P", "sdy": null)") == Match::Same);
  CHECK(with("[1]", "[2, 3]") == Match::NoWorse);
  CHECK(with(": 8", ": 7") == Match::NoWorse);
  CHECK(with(": 8", ": 9") == Match::Different);
  CHECK(with(": 4", ": 5") == Match::Different);
  CHECK(with(R"("P")", R"("Q")") == Match::Different);
  CHECK(with("}},", R"(}, "b": {}},)") == Match::Different);
  CHECK(with(R"("steps": [1],)", "") == Match::Different);
  CHECK(with("{", "") == Match::Different);
}

TEST_CASE("a released run may round otherwise, but not compute otherwise") {
  const std::string run =
      "  [[  3.14456  0.6411588]\n   [  -2  nan]]\n2.45 KiB moved between devices, as planned\n";
  CHECK(match_released(run, replaced(run, " 0.6411588", "0.641159"), false) == Match::Rounded);
  CHECK(match_released(run, replaced(run, "-2 ", "-2.000001 "), false) == Match::Rounded);
  CHECK(match_released(run, replaced(run, "0.6411588", "0.6412588"), false) == Match::Different);
  CHECK(match_released(run, replaced(run, "nan", "0.1"), false) == Match::Different);
  CHECK(match_released(run, replaced(run, "2.45", "2.450001"), false) == Match::Different);
  CHECK(match_released("[1000000 2]\n", "[1000001 2]\n", false) == Match::Different);
  CHECK(match_released("value: [0.25, 1.5]\n", "value: [0.25000001, 1.5]\n", true) == Match::Rounded);
}

TEST_CASE("a released table or partitioned module passes only with no more traffic") {
  const std::string table = "line\tvalue\top\taxes\tbytes_moved\treason\n3\tr\tall-gather\tx\t16\twhy\n";
  CHECK(match_released(table, replaced(table, "16", "12"), false) == Match::NoWorse);
  CHECK(match_released(table, table + "4\tr\texchange\t\t1\twhy\n", false) == Match::Different);

  const std::string start = "HloModule partitioned\n  %a = f32[2] parameter(0), metadata={source_line=2}\n";
  const std::string gather = "  %b = f32[4] all-gather(%a), channel_id=1, replica_groups={{0,1}}\n";
  CHECK(match_released(start + gather + gather, start + gather, false) == Match::NoWorse);
  CHECK(match_released(start + gather, start + gather + gather, false) == Match::Different);
  CHECK(match_released(start + gather, start + replaced(gather, "[4]", "[8]"), false) == Match::Different);
}

TEST_CASE("the JUnit report replaces an earlier report, and no other document") {
  const Workspace here;
  here.write("a.shard", kProgram);
  const std::string other = "<?xml version=\"1.0\"?>\n<project></project>\n";
  for (const std::string name : {"pom.xml", "picture.svg"}) {
    here.write(name, other);
    CHECK(here.run("meshard test a.shard --update --junit " + name).status == 2);
    CHECK(here.read(name) == other);
  }
  CHECK(here.run("meshard test a.shard --update --junit report && meshard test a.shard --junit report")
            .status == 0);
}

TEST_CASE("a quoted name in a test line stays as it is written") {
  const Workspace here;
  here.write("a–b’s.yaml", "w: [4]\n");
  here.write("a.shard", "# test: params \"a–b’s.yaml\"\n");
  CHECK(here.run("meshard test a.shard --update").err.empty());
  CHECK_THAT(here.read("a.golden"), mentions("f32[4]"));
}

TEST_CASE("spaces at the ends of a golden file's lines make no difference") {
  const Workspace here;
  here.write("a.shard", "# test:\n# test: hlo\n" + kProgram);
  const std::string edit = GENERATE("s/$/  /", "s/ *$//", "$d; s/ *$//");
  CHECK(here.run("meshard test . --update && sed -i '" + edit + "' a.golden && meshard test .").status == 0);
}

TEST_CASE("assertions that a command leaves unchecked get a warning") {
  const Workspace here;
  const std::string program = "output r = ones(2)\nassert all(r == 1)\n";
  here.write("a.shard", "# test: plan\n" + program);
  CHECK_THAT(here.run("meshard test a.shard --update").err, mentions("none of its commands checks"));
  CHECK_THAT(here.run("meshard plan a.shard --dump-after propagate").err,
             mentions("assertions are not checked"));
  here.write("a.shard", "# test: plan\n# test: run\n" + program);
  CHECK(here.run("meshard test a.shard --update").err.empty());
}

TEST_CASE("assertions are checked whatever page a test records") {
  const std::string flags = GENERATE("--dump-after=import", "--dump-after partition", "--against",
                                     "--format html", "--against --all", "--format=tsv");
  const std::string assertion = GENERATE("allclose(r, N)", "count() == N - 1");
  const Workspace here;
  const std::string program = "const N = 2\noutput r = ones(2)\nassert " + assertion + "\n";
  here.write("a.shard", "# test: " + flags + "\n" + program);
  CHECK(here.run("meshard test a.shard --update").status == 1);
  CHECK_FALSE(here.has("a.golden"));
  here.write("a.shard", "# test: " + flags + " -D N=1\n" + program);
  CHECK(here.run("meshard test a.shard --update").status == 0);
}

TEST_CASE("a dump of the IR hides no assertion and no budget") {
  const Workspace here;
  here.write("a.shard", kProgram + "assert count() == 0\n");
  CHECK(here.run("meshard test a.shard --update --dump-after import").status == 1);
  CHECK(here.run("meshard test - --dump-after import < a.shard").status == 1);

  here.write("a.shard", "# test: hlo --dump-after=import\n" + kProgram + "assert allclose(r, 9)\n");
  CHECK_THAT(here.run("meshard test a.shard --update").err, mentions("none of its commands checks"));

  here.write("a.shard", "# test: plan --dump-after=import\n" + kProgram);
  CHECK(here.run("meshard test a.shard --update --max-bytes 1GB --hardware h100").err.empty());
  CHECK(here.run("meshard test a.shard").status == 0);
  CHECK_THAT(here.run("meshard test a.shard --max-bytes 1").out, mentions("more than --max-bytes"));
}

TEST_CASE("a clash with the command line's flags is not a test's answer") {
  const Workspace here;
  here.write("a.shard", "# test: export --annotated\n" + kProgram);
  CHECK_THAT(here.run("meshard test a.shard --update --max-bytes 1GB").out, mentions("only with the flags"));
  CHECK_FALSE(here.has("a.golden"));
  here.write("a.shard", "# test: plan\nb = c\n");
  CHECK(here.run("meshard test a.shard --update --max-bytes 1GB").status == 0);
}

}  // namespace
}  // namespace meshard
