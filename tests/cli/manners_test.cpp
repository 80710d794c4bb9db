// The command line as a whole: help, mistakes, scripts, pipes and completions.
#include <algorithm>

#include "cli/command_line.hpp"
#include "cli/system/output.hpp"
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

namespace meshard {
namespace {

using testing::Workspace;
using Words = std::vector<std::string>;

Arguments parsed(const Words& words) {
  static const Command command{.name = "try",
                               .options = {{.name = "FIRST", .required = true},
                                           {.name = "REST", .repeats = true},
                                           {.name = "--mesh", .value = "MESH"},
                                           {.name = "--count", .value = "N"},
                                           {.name = "-D", .value = "NAME=VALUE", .repeats = true},
                                           {.name = "--all"},
                                           format_option()}};
  return parse_arguments(command, words);
}

TEST_CASE("values arrive as they were typed") {
  const std::string value = GENERATE(as<std::string>{}, "[Shard(0), Replicate()]", "-", "-1", "8,4", "[]",
                                     "{}", "", "a=b=c", "-x + y", "\"quoted\"", "%%", "two\nlines");
  const Arguments arguments = parsed({value, "--mesh", value, "-D", value, value, "-D", value, value});
  CHECK(arguments.text("FIRST", "missing") == value);
  CHECK(arguments.text("--mesh", "missing") == value);
  CHECK(arguments.all("-D") == Words{value, value});
  CHECK(arguments.all("REST") == Words{value, value});
}

TEST_CASE("flags may be joined to their values, and -- ends them") {
  const Arguments arguments = parsed({"--mesh=x=2,y=2", "-DN=4", "--all", "--", "--count", "--"});
  CHECK(arguments.text("--mesh") == "x=2,y=2");
  CHECK(arguments.text("-D") == "N=4");
  CHECK(arguments.has("--all"));
  CHECK(arguments.text("FIRST") == "--count");
  CHECK(arguments.all("REST") == Words{"--"});
}

TEST_CASE("a mistake on the command line is named") {
  CHECK_THROWS_WITH(parsed({}), "FIRST is missing");
  CHECK_THROWS_WITH(parsed({"a", "--mesh"}), "--mesh needs a value");
  CHECK_THROWS_WITH(parsed({"a", "--mseh=x"}), "'meshard try' has no flag --mseh");
  CHECK_THROWS_WITH(parsed({"a", "--all=no"}), "--all takes no value");
  CHECK_THROWS_WITH(parsed({"a", "--format", "svg"}), "--format cannot be 'svg'");
  CHECK_THROWS_WITH(parsed({"a", "--mesh", "x=1", "--mesh", "x=2"}), mentions("given twice"));
  for (const char* count : {"0", "10", "1x", "", "99999999999999999999"}) {
    CHECK_THROWS_WITH(parsed({"a", "--count", count}).number("--count", 1, 9), mentions("--count cannot be"));
  }
  CHECK(parsed({"a", "--count", "9"}).number("--count", 1, 9) == 9);
}

TEST_CASE("mistyped commands and flags get a suggestion, on standard error") {
  const Workspace here;
  const auto [status, out, err] = here.run("meshard lyaout");
  CHECK(status == 2);
  CHECK(out.empty());
  CHECK(err == "error: there is no command 'lyaout'\nhint: did you mean 'layout'?\n");
  CHECK_THAT(here.run("meshard test . --updat").err, mentions("did you mean '--update'?"));
  CHECK_THAT(here.run("meshard $'\\e[2J'").err, mentions(R"(no command '\x1b[2J')"));
  CHECK(here.run("meshard").status == 2);
}

TEST_CASE("help names every command and flag, and shows an example") {
  const Workspace here;
  const std::string overview = here.run("meshard --help").out;
  for (const Command& command : commands()) {
    CHECK_THAT(overview, mentions("  " + command.name + " "));
    const auto [status, help, err] = here.run("meshard " + command.name + " --help");
    CHECK(status == 0);
    CHECK_THAT(help,
               mentions("Example:\n") && mentions(command.example.substr(0, command.example.find('\n'))));
    for (const Option& option : command.options) CHECK_THAT(help, mentions("  " + option.name));
  }
  CHECK_THAT(here.run("meshard --version").out, Catch::Matchers::Matches(R"(meshard \d+\.\d+\.\d+\n)"));
}

TEST_CASE("a program may be a script") {
  const Workspace here;
  here.write("script",
             "#!/usr/bin/env meshard\nconst N = 2\nmesh m(x=2)\noutput r = arange(N)\nassert N == 6\n");
  CHECK(here.run("chmod +x script && ./script -D N=6").status == 0);
  CHECK(here.run("./script").status == 1);
}

TEST_CASE("a closed pipe is quiet, and a full disk is not") {
  const Workspace here;
  const auto [status, out, err] =
      here.run("meshard layout 65536 'P(\"x\")' --mesh x=65536 --format json | head -c 1");
  CHECK(status == 0);
  CHECK(out == "{");
  CHECK(err.empty());
  const testing::Outcome full = here.run("meshard --help > /dev/full");
  CHECK(full.status == 3);
  CHECK_THAT(full.err, mentions("No space left"));
}

TEST_CASE("bash completes commands, flags, choices and files") {
  const Workspace here;
  here.write("data.npy", "");
  const auto offered = [&](const std::string& words) {
    return here
        .run("source <(meshard completions bash); COMP_WORDS=(meshard " + words +
             "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _meshard; echo \"${COMPREPLY[*]}\"")
        .out;
  };
  CHECK(offered("re") == "reshard repl\n");
  CHECK(offered("test --u") == "--update\n");
  CHECK(offered("plan --format j") == "json\n");
  CHECK(offered("plan --format = y") == "yaml\n");
  CHECK(offered("run --input a = d") == "data.npy\n");
  CHECK(offered("run d") == "data.npy\n");
  CHECK(offered("layout --mesh d") == "\n");
}

TEST_CASE("fish completes commands, flags and choices") {
  const Workspace here;
  if (here.run("command -v fish").status != 0) {
    WARN("fish is not installed");
    return;
  }
  const auto offered = [&](const std::string& line) {
    return here
        .run("fish --no-config -c \"meshard completions fish | source; complete -C '" + line +
             "'\" | cut -f1")
        .out;
  };
  CHECK(offered("meshard lay") == "layout\n");
  CHECK(offered("meshard test --upd") == "--update\n");
  CHECK(offered("meshard plan --format js") == "json\n");
}

TEST_CASE("explain reads UTF-16 that was appended to a UTF-8 log") {
  const Workspace here;
  const std::string log = testing::file_contents("examples/train.log");
  std::string mixed = "start\n";
  for (const char c : log) mixed.append({c, '\0'});
  here.write("mixed.log", mixed);
  here.write("plain.log", "start\n" + log);
  CHECK_THAT(here.run("meshard explain plain.log").out, mentions("rematerialization, "));
  CHECK(here.run("meshard explain mixed.log").out == here.run("meshard explain plain.log").out);
}

TEST_CASE("a closed pipe hides no failure") {
  const std::string command = GENERATE("plan a.shard", "run a.shard", "hlo a.shard", "test a.shard",
                                       "repl < a.shard", "layout 4 'P(\"x\")' --mesh x=2 --equals 'P()'");
  const Workspace here;
  here.write("a.shard", "output r = ones(2)\nshow r\nassert count() == 1\n");
  CHECK(here.run("exec 3> >(true); wait $!; meshard " + command + " >&3").status == 1);
}

TEST_CASE("bytes_moved counts what a reshard or a constraint moves for its result") {
  const std::string function = GENERATE("reshard", "with_sharding_constraint");
  const Workspace here;
  here.write(
      "a.shard",
      "mesh m(x=2)\ninput a: f32[4] sharded P('x')\nb = " + function +
          "(a, P())\noutput c = b + 1\nassert bytes_moved(value=b) == 16 and bytes_moved(value=c) == 0\n");
  CHECK(here.run("meshard plan a.shard").err.empty());
}

TEST_CASE("a show that the output has no place for gets a note") {
  const std::string command = "meshard " + std::string(GENERATE("plan --format tsv", "plan --against",
                                                                "plan --format html", "run --format tsv"));
  const Workspace here;
  CHECK_THAT(here.run(command + " -e 'output a = ones(2); show a'").err, mentions("shows is left out"));
  CHECK_THAT(here.run(command + " -e 'output a = ones(2)'").err, !mentions("shows is left out"));
}

TEST_CASE("a flag that makes no difference is checked, and gets a note") {
  const Workspace here;
  const std::string compare = "meshard layout 8x4 'P(x)' --mesh x=2 --equals 'P(x)' --hardware ";
  CHECK(here.run(compare + "nonsense").status == 2);
  CHECK_THAT(here.run(compare + "h100").err, mentions("the cluster makes no difference"));
  CHECK_THAT(here.run("meshard reshard 8 'P(x)' 'P()' --mesh x=2 --backend cpu").err,
             mentions("without --run"));
}

}  // namespace
}  // namespace meshard
