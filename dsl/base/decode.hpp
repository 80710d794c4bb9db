// Text as people save it, made plain. Every reader of users' text starts here.
#pragma once

#include <string>
#include <string_view>

namespace meshard {

// UTF-8 with "\n" line ends and no byte-order mark, from UTF-8 or UTF-16 with any line ends. Refuses
// binary data; `what` names the text in that message.
std::string decode_text(std::string_view bytes, std::string_view what);

// Replaces curly quotes, non-breaking and zero-width spaces and the typeset minus by what was meant.
std::string straighten(std::string_view text);

// Users' text with control characters and invalid UTF-8 spelt out (\x1b), safe to show at a terminal.
std::string printable(std::string_view text);

}  // namespace meshard
