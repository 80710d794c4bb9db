// Writing without ever exposing a half-written file: work goes into a hidden folder on the destination's file
// system, and is renamed into place once complete.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/io/file.hpp"

namespace meshard {

// Absolute, without a final slash, and through any symbolic links: what a write to `path` would replace.
std::string resolved_path(const std::string& path);

// Fails unless `folder`, or else the nearest folder above it that exists, can be written.
void check_writable(const std::string& folder, const std::string& shown);

// Fails if `target` exists and may not be replaced.
void check_replaceable(const std::string& target, const std::string& shown);

// Tells one staging folder from another.
std::int64_t new_staging_token();
std::string staging_path(const std::string& folder, std::int64_t token);

// The hidden folder, which goes with all it holds when this does. Meanwhile SIGINT, SIGTERM and SIGHUP are
// held back: stop_if_interrupted() throws, and the last Staging to go passes the signal on. What SIGKILL
// leaves behind, the next Staging in that folder on that host removes. For use on one thread.
class Staging {
 public:
  // Creates `folder` if it is missing.
  Staging(const std::string& folder, std::int64_t token, const std::string& shown);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void remove() noexcept;

  std::string path_;
  Descriptor lock_;
};

// Any thread may call this, and long work should, often.
void stop_if_interrupted();

// Renames a staged file or folder to `target`, in one step. What it replaces gives it its permissions.
// Without `replace`, a target that has appeared meanwhile is a failure.
void publish(const std::string& staged, const std::string& target, bool replace = true);

// Stages and publishes one whole file. A pipe or a device is simply written.
void replace_file(const std::string& path, std::string_view bytes);

}  // namespace meshard
