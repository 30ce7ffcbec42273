#include "command.h"

const struct command *const commands[] = {
    &init_command,
    &edit_command,
    &plan_command,
    &check_configuration_command,
    &services_command,

    &deploy_command,
    &sweep_command,
    &resume_command,
    &extend_command,
    &destroy_command,

    &layers_services_command,
    &network_command,
    &workflow_command,
    &finalize_command,

    &status_command,
    &logs_command,
    &exec_command,
    &ssh_command,

    &report_command,
    &get_output_dir_command,
    &archive_command,
    &verify_command,
    &reproduce_command,
    &diff_command,

    &monitor_command,
    &trace_command,

    &doctor_command,
    &check_testbeds_command,
    nullptr,
};

const struct command_group command_groups[] = {
    {"Write a scenario", &init_command},
    {"Run it", &deploy_command},
    {"Run it step by step", &layers_services_command},
    {"Watch it", &status_command},
    {"Use its results", &report_command},
    {"Measure any program", &monitor_command},
    {"Check this machine", &doctor_command},
    {nullptr},
};
