# Prints a made-up trace for replay.c: a chat service's prefix cache, where each turn of a conversation looks up the
# blocks of all its earlier turns and adds a few. Usage: awk -f chat-trace.awk

# The same numbers in every awk.
function below(limit) {
    state = (state * 48271) % 2147483647
    return state % limit
}

BEGIN {
    state = 1
    for (request = 0; request < 10000; request++) {
        chat = below(500)
        if (!(chat in history) || below(4) == 0) history[chat] = "0" # Every conversation opens with the same prompt.
        for (added = 1 + below(12); added > 0; added--) history[chat] = history[chat] " " (++blocks)
        print history[chat]
    }
}
