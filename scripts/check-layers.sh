#!/bin/bash
# Usage: check-layers.sh [REPOSITORY]
# Checks include/ and src/: a layer includes only itself and the layers before it in the list below, and a public
# header includes nothing that is not installed with it. The folders of src/memory are ordered in the same way, and later
# layers may not include the insides of a pool.
set -euo pipefail

layers='core device lifetime memory tensor copy group runtime io interop'
# The files directly in src/memory come after all of these.
memory_folders='runtime pages pool residency host diagnosis'
# What later layers may include of the folders that hold the insides of a pool.
pool_doors='memory/pool/access.h memory/residency/awakeScope.h memory/residency/backup.h memory/pages/hostPages.h'
pool_doors+=' memory/residency/pageSet.h'

cd "${1:-$(dirname "$0")/..}"
mapfile -t files < <(find include/tensorhold src -type f ! -name CMakeLists.txt | sort)
((${#files[@]})) || {
    echo "check-layers.sh: no sources in $PWD" >&2
    exit 1
}

awk -v layers="$layers" -v folders="$memory_folders" -v doors=" $pool_doors " '
    function report(place, text) { print place ": " text; failed = 1 }

    # The place of a path that begins with memory/ among the folders, or 0 for an unknown folder.
    function depth(path,    steps) { return split(path, steps, "/") == 2 ? top : folder_rank[steps[2]] + 0 }

    BEGIN {
        for (i = split(layers, names); i > 0; --i) rank[names[i]] = i
        top = split(folders, names) + 1
        for (i in names) folder_rank[names[i]] = i
    }

    FNR == 1 {
        public = FILENAME ~ /^include/
        file = FILENAME
        sub(/^include\/tensorhold\/detail\//, "include/tensorhold/", file) # detail/ repeats the layers.
        split(file, parts, "/")
        layer = parts[public ? 3 : 2]
        if (layer == "tensorhold.h" || layer == "c.h") layer = "interop" # They stand for every layer.
        if (!(layer in rank)) report(FILENAME, "is in none of the layers: " layers)
        own_depth = layer == "memory" && !public ? depth(substr(FILENAME, 5)) : top
        if (!own_depth) report(FILENAME, "is in none of the folders of memory: " folders)
    }

    layer in rank && /^[ \t]*#[ \t]*include[ \t]*["<]/ {
        place = FILENAME ":" FNR
        split($0, parts, /["<>]/)
        header = path = parts[2]
        installed = sub(/^tensorhold\/(detail\/)?/, "", path)
        split(path, parts, "/")
        used = path ~ /\// ? parts[1] : "" # <memory> is not the layer
        if (header ~ /(^|\/)\.\.?\//)
            report(place, "a relative path hides the layer of " header)
        else if (used == "tensorrt_llm")
            report(place, "the library may not include " header ", which compat/ builds on it")
        else if (used in rank && rank[used] > rank[layer])
            report(place, layer " may not include " header ", since " used " is a later layer")
        else if (used == "memory" && !installed && depth(path) > own_depth)
            report(place, header " is in a later folder of memory")
        else if (layer != "memory" && header ~ /^memory\/(pages|pool|residency)\// && !index(doors, " " header " "))
            report(place, header " is inside the pool; use memory/pool/access.h")
        else if (public && !installed && (used in rank || header ~ /^(fmt\/|nlohmann\/|CLI\/|zlib\.h)/))
            report(place, "a public header may not include " header ", which is not installed")
    }

    END { exit failed }
' "${files[@]}" >&2
echo "The layers of ${#files[@]} files are in order."
