"""Requests in the shapes that models' APIs take, for the tests and benchmarks of `json` rules."""
import json

PROSE = ("The build fails on line 12, and I can’t see why — could you look? "
         "Überprüfe die Eingabe; 设置已保存。 🙂\n")
CODE = ('def load(path):\n\t"""Reads C:\\data & more."""\n'
        '\tif path == "" or len(path) > 4096:\n\t\traise ValueError(f"bad: {path!r}")\n'
        '\treturn [line.split("=") for line in open(path)]\n\x1b[0m')
SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {
    "type": {"type": "string", "enum": ["web_search", "file"]}, "-A": {"type": "number"},
    "model": {"type": ["string", "null"], "default": None}, "file_path": {"type": "string"},
    "filePath": {"type": "string"}, "limit": {"minimum": -2 ** 63, "maximum": 1.797e308}},
    "additionalProperties": False}


def turn(number: int) -> list[object]:
    return [{"role": "assistant", "content": [
        {"type": "text", "text": PROSE * 2},
        {"type": "tool_use", "id": f"toolu_{number:020}", "name": "read",
         "input": {"file_path": f"/src/{number}.py", "limit": 200}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"toolu_{number:020}",
                                      "content": CODE * 12, "is_error": False}]}]


def chat(size: int) -> dict[str, object]:
    """An agent's conversation, of at most about `size` bytes."""
    turns = size // len(encode(turn(size)))
    return {"model": "small-1", "max_tokens": 32000, "temperature": 0.7, "stream": True,
            "system": [{"type": "text", "text": PROSE, "cache_control": {"type": "ephemeral"}}],
            "messages": [message for number in range(turns) for message in turn(number)],
            "tools": [{"type": "function", "name": "read", "input_schema": SCHEMA}],
            "metadata": {"user_id": json.dumps({"model": "big"})}}


def encode(document: object) -> bytes:
    """As JSON.stringify() does."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


REQUESTS = [
    chat(10000),
    {"model": "small-2", "seed": 2 ** 63 - 1, "top_p": 1e-05, "stop": None,
     "logit_bias": {str(token): -100 for token in range(300)},
     "tools": [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}],
     "messages": [{"role": "tool", "content": "ELF\0\0\1\x7f\ufffd\u2028\uffff"},
                  {"role": "user", "content": [{"type": "image_url", "image_url": {
                      "url": "data:image/png;base64," + "iVBORw0K+/" * 40000 + "=="}}]}]},
    {"model": "small-embedding", "input": [list(range(2000)), []], "encoding_format": "float"},
    {"contents": [{"role": "user", "parts": [{"text": PROSE}, {"functionResponse": {
        "name": "read", "response": {"": CODE}}}]}], "generationConfig": {"topK": 40},
     "tools": [{"functionDeclarations": [{"name": "read", "parametersJsonSchema": SCHEMA}]}]},
]
