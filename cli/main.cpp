#include "commands.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "terminal.h"

#include <CLI/CLI.hpp>

#include <cstdlib>

namespace tensorhold::cli
{
namespace
{

constexpr int kExitUsage = 2;

void addReplayFlags(CLI::App& command, ReplayOptions& options)
{
    command.add_option("TRACE", options.traces, "Logs from TENSORHOLD_TRACE or RMM, plain or gzipped")->required();
    command
        .add_option_function<std::string>(
            "--memory",
            [&](std::string const& name) { options.pages = name == "gpu" ? PageKind::kGPU : PageKind::kHOST; },
            "Where the pool's pages are. By default on the GPU if there is one")
        ->transform(CLI::IsMember{std::vector<std::string>{"gpu", "cpu"}, CLI::ignore_case});
    command
        .add_option_function<std::string>(
            "--limit", [&](std::string const& size) { options.limit = parseByteSize(size); },
            "The most that the pool may reserve, such as 12GiB. By default TENSORHOLD_LIMIT, or no limit")
        ->type_name("SIZE");
    command.add_flag("--json", options.json, "Print one JSON object a line");
}

void addCheckpointFlags(CLI::App& command, LoadCommand& options)
{
    command.add_option("PATH", options.path, "A .safetensors or .npy file, an index, or a model's folder")->required();
    command.add_flag("--json", options.json, "Print one JSON object");
}

void addLoadFlags(CLI::App& command, LoadCommand& options)
{
    addCheckpointFlags(command, options);
    command
        .add_option_function<std::string>(
            "--memory",
            [&](std::string const& name) {
                options.memory
                    = std::ranges::find(kMemoryNames, name, [](auto const& entry) { return entry.first; })->second;
            },
            "Where the tensors go. By default to the GPU if there is one")
        ->transform(CLI::IsMember{kMemoryNames, CLI::ignore_case});
    command.add_flag(
        "--direct", options.directIo, "Bypass the page cache, which is quicker for files that are not in it");
}

int run(int argc, char** argv)
{
    CLI::App app{"Tensorhold, the tensor memory runtime for GPU inference engines", "tensorhold"};
    app.set_version_flag("--version", "tensorhold " TENSORHOLD_VERSION);
    app.require_subcommand(0, 1);
    auto& doctorCommand
        = *app.add_subcommand("doctor", "Say what this machine offers, and what to do about anything missing");
    bool checksGroup = false;
    doctorCommand.add_flag("--group", checksGroup, "Under mpirun: check shared memory and multicast");
    auto& replayCommand = *app.add_subcommand("replay", "Run allocation logs through the pool");
    ReplayOptions options;
    addReplayFlags(replayCommand, options);
    auto& reportCommand = *app.add_subcommand("report", "Draw an allocation log as one HTML page");
    std::string trace;
    std::string page;
    reportCommand.add_option("TRACE", trace, "A log from TENSORHOLD_TRACE or RMM, plain or gzipped")->required();
    reportCommand.add_option("-o,--output", page, "The page to write")->type_name("FILE")->required();
    auto& inspectCommand = *app.add_subcommand("inspect", "List a checkpoint's tensors, without reading them");
    auto& loadCommand = *app.add_subcommand("load", "Load a checkpoint, and report the time and the host's memory");
    LoadCommand checkpoint;
    addCheckpointFlags(inspectCommand, checkpoint);
    addLoadFlags(loadCommand, checkpoint);
    try
    {
        app.parse(argc, argv);
    }
    catch (CLI::Success const& request)
    {
        return app.exit(request);
    }
    catch (CLI::ParseError const& error)
    {
        printNotice(printable(error.what()) + " (see --help)");
        return kExitUsage;
    }
    catch (Error const& error)
    {
        printNotice(std::string{"--limit: "} + error.what());
        return kExitUsage;
    }

    if (doctorCommand.parsed())
    {
        if (checksGroup)
        {
            doctorGroup();
        }
        else
        {
            doctor();
        }
        return EXIT_SUCCESS;
    }
    if (replayCommand.parsed() || reportCommand.parsed())
    {
        // The shell that recorded a log may still export its name, and the pool would record over it.
        unsetenv("TENSORHOLD_TRACE");
    }
    if (replayCommand.parsed())
    {
        return replay(options) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    if (reportCommand.parsed())
    {
        report(trace, page);
        return EXIT_SUCCESS;
    }
    if (inspectCommand.parsed() || loadCommand.parsed())
    {
        if (loadCommand.parsed())
        {
            load(checkpoint);
        }
        else
        {
            inspect(checkpoint.path, checkpoint.json);
        }
        return EXIT_SUCCESS;
    }
    printNotice("name a command\n\n" + app.help());
    return kExitUsage;
}

} // namespace
} // namespace tensorhold::cli

int main(int argc, char** argv)
{
    try
    {
        return tensorhold::cli::run(argc, argv);
    }
    catch (std::exception const& error)
    {
        tensorhold::cli::printNotice(error.what());
        return EXIT_FAILURE;
    }
}
