#include "cli/child.hpp"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/diagnostic.hpp"
#include "cli/terminal.hpp"
#include "dsl/base/descriptor.hpp"

namespace meshard {
namespace {

[[noreturn]] void cannot(std::string_view action, int problem) {
  runtime_failure(fmt::format("cannot {}: {}", action, std::strerror(problem)));
}

// Unlike a pipe it never fills, so nobody has to read while the child writes.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("meshard", MFD_CLOEXEC)) {
    if (descriptor() < 0) cannot("make a file in memory", errno);
  }

  [[nodiscard]] int descriptor() const { return descriptor_.number(); }

  [[nodiscard]] std::string contents() const {
    std::string text(lseek(descriptor(), 0, SEEK_END), '\0');
    for (std::size_t done = 0; done < text.size();) {
      const ssize_t count = pread(descriptor(), &text[done], text.size() - done, static_cast<off_t>(done));
      if (count <= 0) cannot("read what a process printed", errno);
      done += count;
    }
    return text;
  }

 private:
  Descriptor descriptor_;
};

Ending wait_for(pid_t child) {
  int state = 0;
  while (waitpid(child, &state, 0) < 0) {
    if (errno != EINTR) cannot("wait for a process", errno);
  }
  return WIFSIGNALED(state) ? Ending{.signal = WTERMSIG(state)} : Ending{.status = WEXITSTATUS(state)};
}

}  // namespace

Ending run_meshard(const std::vector<std::string>& arguments, const std::string& folder,
                   const std::string& input) {
  std::vector<std::string> words = arguments;
  words.insert(words.begin(), "meshard");
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  const MemoryFile output;
  const MemoryFile errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, input.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  pid_t child = 0;
  const int problem = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) cannot("start meshard", problem);

  Ending ending = wait_for(child);
  ending.output = output.contents();
  ending.errors = errors.contents();
  return ending;
}

Ending run_forked(const std::function<Status(std::string& result)>& work) {
  const MemoryFile output;
  const pid_t child = fork();
  if (child < 0) cannot("start a process", errno);
  if (child == 0) {
    handle_signals();
    std::_Exit(static_cast<int>(reporting_errors([&] {
      std::string result;
      const Status status = work(result);
      if (const int problem = write_all(output.descriptor(), result)) cannot("pass on a result", problem);
      return status;
    })));
  }
  Ending ending = wait_for(child);
  ending.output = output.contents();
  return ending;
}

}  // namespace meshard
