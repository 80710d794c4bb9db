#include "dsl/model/config.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 24;
constexpr std::int64_t kMostLayers = 4096;
constexpr std::int64_t kMostExperts = 1024;

// A key that is null has its default, as in transformers.
struct ConfigKeys {
  const YamlNode& root;

  [[nodiscard]] const YamlNode* find(std::string_view key) const {
    const YamlNode* node = root.find(key);
    return node != nullptr && node->kind != YamlNode::Kind::Null ? node : nullptr;
  }
  [[nodiscard]] std::int64_t size(std::string_view key) const {
    return root.at(key).integer(1, kLargestSize);
  }
  [[nodiscard]] std::int64_t size(std::string_view key, std::int64_t otherwise) const {
    return find(key) != nullptr ? size(key) : otherwise;
  }
  [[nodiscard]] double real(std::string_view key, double otherwise) const {
    return find(key) != nullptr ? find(key)->real() : otherwise;
  }
  [[nodiscard]] bool flag(std::string_view key, bool otherwise) const {
    return find(key) != nullptr ? find(key)->boolean() : otherwise;
  }
  // Since version 5, transformers keeps these under "rope_parameters".
  [[nodiscard]] double rope(std::string_view key, double otherwise) const {
    const YamlNode* rope = find("rope_parameters");
    return real(key, rope != nullptr ? ConfigKeys{*rope}.real(key, otherwise) : otherwise);
  }
};

std::string read_activation(const ConfigKeys& keys, std::string_view key, const std::string& otherwise) {
  const YamlNode* node = keys.find(key);
  const std::string name = node != nullptr ? lowered(trimmed(node->text())) : otherwise;
  if (name == "silu" || name == "swish") return "jax.nn.silu";
  if (name == "relu") return "jax.nn.relu";
  if (name == "gelu") return "partial(jax.nn.gelu, approximate=False)";
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return "jax.nn.gelu";
  keys.root.at(key).refuse(fmt::format("the activation '{}' is not known", printable(name)),
                           "write silu, relu, gelu or gelu_new, and then edit ACTIVATION in the program");
}

void read_heads(const ConfigKeys& keys, std::string_view key, std::int64_t head_width, ModelConfig& config) {
  config.heads = config.kv_heads = keys.size(key);
  if (head_width == 0 && config.width % config.heads != 0) {
    keys.root.at(key).refuse(
        fmt::format("{} do not divide a width of {}", counted(config.heads, "head"), config.width),
        "correct one of the two");
  }
  config.head_width = head_width > 0 ? head_width : config.width / config.heads;
}

void read_gpt2(const ConfigKeys& keys, ModelConfig& config) {
  const auto named = [&](std::string_view own, std::string_view common) {
    return keys.find(own) == nullptr && keys.find(common) != nullptr ? common : own;
  };
  config.family = ModelFamily::Gpt2;
  config.layers = keys.root.at(named("n_layer", "num_hidden_layers")).integer(1, kMostLayers);
  config.width = keys.size(named("n_embd", "hidden_size"));
  config.mlp_width = keys.size(named("n_inner", "intermediate_size"), 4 * config.width);
  read_heads(keys, named("n_head", "num_attention_heads"), 0, config);
  config.positions = keys.size(named("n_positions", "max_position_embeddings"), 1024);
  config.epsilon = keys.real("layer_norm_epsilon", 1e-5);
  config.activation = read_activation(keys, "activation_function", "gelu_new");
  config.qkv_bias = config.out_bias = config.mlp_bias = true;
  if (keys.flag("add_cross_attention", false))
    keys.root.at("add_cross_attention")
        .refuse("cross-attention needs an encoder", "lower such a model with JAX");
}

void read_sizes(const ConfigKeys& keys, std::int64_t head_width, ModelConfig& config) {
  config.layers = keys.root.at("num_hidden_layers").integer(1, kMostLayers);
  config.width = keys.size("hidden_size");
  config.mlp_width = keys.size("intermediate_size");
  read_heads(keys, "num_attention_heads", head_width, config);
}

void read_neox(const ConfigKeys& keys, ModelConfig& config) {
  config.family = ModelFamily::NeoX;
  read_sizes(keys, 0, config);
  const double share =
      std::clamp(keys.real("rotary_pct", keys.rope("partial_rotary_factor", 0.25)), 0.0, 1.0);
  config.rotary_width = static_cast<std::int64_t>(share * static_cast<double>(config.head_width)) / 2 * 2;
  config.rope_theta = keys.real("rotary_emb_base", keys.rope("rope_theta", 1e4));
  config.epsilon = keys.real("layer_norm_eps", 1e-5);
  config.activation = read_activation(keys, "hidden_act", "gelu");
  config.parallel_residual = keys.flag("use_parallel_residual", true);
  config.qkv_bias = config.out_bias = keys.flag("attention_bias", true);
  config.mlp_bias = true;
}

void read_window(const ConfigKeys& keys, ModelConfig& config) {
  const std::string& type = config.model_type;
  if (type == "mistral" || type == "mixtral") {
    const bool is_default = type == "mistral" && keys.root.find("sliding_window") == nullptr;
    config.window = keys.size("sliding_window", is_default ? 4096 : 0);
  } else if (config.post_norms || keys.flag("use_sliding_window", false)) {
    config.step_notes.emplace_back(
        "layers with a sliding window attend to the whole sequence here, so attention's time and the cache "
        "are upper bounds");
  }
}

void read_llama(const ConfigKeys& keys, ModelConfig& config) {
  const std::string& type = config.model_type;
  const bool is_qwen3 = type == "qwen3";
  config.gemma = type.starts_with("gemma");
  const std::int64_t head_width = config.gemma ? 256 : 128;
  read_sizes(keys, keys.size("head_dim", config.gemma || is_qwen3 ? head_width : 0), config);
  config.kv_heads = keys.size("num_key_value_heads", config.heads);
  if (config.heads % config.kv_heads != 0) {
    keys.root.at("num_key_value_heads")
        .refuse(fmt::format("{} cannot share {} of keys and values equally", counted(config.heads, "head"),
                            config.kv_heads),
                "correct one of the two");
  }
  if (config.head_width % 2 != 0)
    keys.root.refuse(fmt::format("rotary embeddings turn pairs, and a head is {} wide", config.head_width),
                     "give an even head_dim");
  config.rotary_width = config.head_width;
  config.rope_theta = keys.rope("rope_theta", type == "mixtral" || type == "gemma3_text" ? 1e6 : 1e4);
  config.epsilon = keys.real("rms_norm_eps", type == "mixtral" ? 1e-5 : 1e-6);
  config.activation = config.gemma ? read_activation(keys, "hidden_activation", "gelu_pytorch_tanh")
                                   : read_activation(keys, "hidden_act", "silu");
  config.out_bias = (type == "llama" || is_qwen3 || config.gemma) && keys.flag("attention_bias", false);
  config.qkv_bias = config.out_bias || type == "qwen2";
  config.mlp_bias = type == "llama" && keys.flag("mlp_bias", false);
  config.post_norms = config.gemma && type != "gemma";
  config.qk_norm = is_qwen3 || type == "gemma3_text";
  if (type == "mixtral") {
    config.experts = keys.find("num_local_experts") != nullptr
                         ? keys.root.at("num_local_experts").integer(1, kMostExperts)
                         : 8;
    const YamlNode* chosen = keys.find("num_experts_per_tok");
    config.experts_per_token =
        chosen != nullptr ? chosen->integer(1, config.experts) : std::min<std::int64_t>(2, config.experts);
  }
  read_window(keys, config);
}

void note_what_is_left_out(const ConfigKeys& keys, ModelConfig& config) {
  if (keys.find("quantization_config") != nullptr)
    config.notes.emplace_back(
        "quantization_config is left out: the weights are those of the model before it was quantised");
  std::vector<std::string> elementwise;
  for (const char* key : {"attention_dropout", "hidden_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop",
                          "attn_logit_softcapping", "final_logit_softcapping"}) {
    if (keys.real(key, 0) > 0) elementwise.emplace_back(key);
  }
  const YamlNode* rope = keys.find("rope_parameters");
  const YamlNode* kind = rope != nullptr ? ConfigKeys{*rope}.find("rope_type") : nullptr;
  if (keys.find("rope_scaling") != nullptr ||
      (rope != nullptr && (kind == nullptr || kind->text() != "default")))
    elementwise.emplace_back("rope scaling");
  if (const auto width = static_cast<double>(config.head_width);
      keys.real("query_pre_attn_scalar", width) != width)
    elementwise.emplace_back("query_pre_attn_scalar");
  if (!elementwise.empty())
    config.step_notes.push_back("left out, as they change the numbers and hardly the cost: " +
                                join(elementwise, ", "));
}

ModelConfig read_as(const ConfigKeys& keys, const std::string& type) {
  ModelConfig config{.model_type = type};
  if (type == "gpt2") {
    read_gpt2(keys, config);
  } else if (type == "gpt_neox") {
    read_neox(keys, config);
  } else {
    read_llama(keys, config);
  }
  config.vocabulary = keys.size("vocab_size");
  config.tied = keys.flag("tie_word_embeddings", config.gemma || type == "gpt2");
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (const YamlNode* node = keys.find(key))
      config.dtype = node->located([&] { return read_type(node->text() + "[]").type.dtype; });
  }
  note_what_is_left_out(keys, config);
  return config;
}

}  // namespace

bool is_model_config(const YamlNode& root) {
  const YamlNode* type = root.kind == YamlNode::Kind::Map ? root.find("model_type") : nullptr;
  // In a tree of types, a tensor may have that name.
  return type != nullptr && type->kind == YamlNode::Kind::Scalar &&
         type->value.find_first_of("[(") == std::string::npos;
}

ModelConfig read_model_config(const YamlNode& root) {
  if (!is_model_config(root))
    root.refuse("this is no model's config.json, as it has no model_type",
                "give the file that lies beside the model's weights");
  const YamlNode& written = root.at("model_type");
  const std::string type = lowered(trimmed(written.text()));
  const std::vector<std::string> known = {"gemma", "gemma2",  "gemma3_text", "gpt2",  "gpt_neox",
                                          "llama", "mistral", "mixtral",     "qwen2", "qwen3"};
  if (std::ranges::find(known, type) != known.end()) return read_as({root}, type);
  written.refuse(
      fmt::format("there is no program for the model_type '{}'", printable(written.text())),
      root.find("text_config") != nullptr
          ? "for its language model alone, give what stands under text_config, with every size written out"
          : fmt::format("there are {}; lower any other model with JAX, and give 'meshard plan' the module",
                        join(known, ", ")));
}

}  // namespace meshard
