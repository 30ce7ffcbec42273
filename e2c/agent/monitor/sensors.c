/* Power and temperature. A sensor is a map with its file's path and its name. */
#include "source.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>

/* No RAPL zone draws this much: such a value is a reset that was mistaken for a wrap. */
constexpr double MAX_WATTS = 2000.0;

/* Values outside this range mean that no sensor is connected. */
constexpr double MIN_CELSIUS = -60.0;
constexpr double MAX_CELSIUS = 200.0;

static bool has_sensor(const struct value *sensors, const char *name)
{
    LIST_EACH (sensor, sensors) {
        if (text_equal(map_get_text(sensor, "name"), name))
            return true;
    }
    return false;
}

/* Returns the new sensor (borrowed). Makes `name` unique, since two sockets use the same names. */
static struct value *add_sensor(struct value *sensors, const char *path, const char *name)
{
    autofree char *unique = xstrdup(name);
    for (int number = 2; has_sensor(sensors, unique); number++) {
        free(unique);
        unique = xasprintf("%s #%d", name, number);
    }
    struct value *sensor = MAP({"path", value_string(path)}, {"name", value_string(unique)});
    list_add(sensors, sensor);
    return sensor;
}

/* The sensor hwmon0/temp1_input is named by hwmon0/name and hwmon0/temp1_label. */
static void find_hwmon(struct sample *sample, const char *pattern, struct value *sensors)
{
    autovalue struct value *paths = sample_glob(sample, pattern);
    LIST_EACH (item, paths) {
        const char *path = value_get_text(item);
        autofree char *directory = path_get_parent(path);
        autofree char *stem =
            xstrndup(path_get_basename(path), strcspn(path_get_basename(path), "_"));
        autofree char *chip = sample_read_line(sample, "%s/name", directory);
        autofree char *label = sample_read_line(sample, "%s/%s_label", directory, stem)
                                   ?: sample_read_line(sample, "%s/%s_oem_info", directory, stem);
        autofree char *trimmed = text_trim(label ?: stem);
        autofree char *name = xasprintf("%s%s%s", chip ?: "", chip ? "/" : "", trimmed);
        add_sensor(sensors, path, name);
    }
}

/* The zone intel-rapl:0:1 is part of intel-rapl:0. AMD's have the same names. */
static void add_zone(struct sample *sample, const char *directory, struct value *sensors)
{
    autofree char *zone_name = sample_read_line(sample, "%s/name", directory);
    const char *colon = strrchr(directory, ':');
    autofree char *outer =
        colon == strchr(directory, ':')
            ? nullptr
            : sample_read_line(sample, "%.*s/name", (int)(colon - directory), directory);
    if (!zone_name)
        return;
    autofree char *name = xasprintf("%s%s%s", outer ?: "", outer ? "/" : "", zone_name);
    autofree char *path = path_join(directory, "energy_uj");
    struct value *zone = add_sensor(sensors, path, name);
    double range = sample_read_number(sample, "%s/max_energy_range_uj", directory);
    map_set(zone, "range", value_float(fmax(range, 0)));
    /* A package includes its cores but not its memory, and psys includes everything. */
    map_set(zone, "adds_up",
            value_bool(text_starts_with(zone_name, "package") || text_equal(zone_name, "dram")));
}

static void find_power(struct sample *sample, struct value *sensors)
{
    autovalue struct value *zones = sample_glob(sample, "/sys/class/powercap/intel-rapl:*");
    LIST_EACH (zone, zones)
        add_zone(sample, value_get_text(zone), sensors);
    find_hwmon(sample, "/sys/class/hwmon/*/power*_input", sensors);
    find_hwmon(sample, "/sys/class/hwmon/*/power*_average", sensors);
    find_hwmon(sample, "/sys/class/hwmon/*/device/power*_average", sensors);
}

static void put_energy(struct sample *sample, const struct value *zone, double microjoules)
{
    const char *name = map_get_text(zone, "name");
    struct counter_delta delta = sample_update_counter(sample, METRIC_POWER_DRAW, name, microjoules,
                                                       map_get_float(zone, "range", 0));
    double watts = delta.amount / 1e6 / delta.seconds;
    if (!(watts <= MAX_WATTS))
        return;
    if (delta.seconds >= MIN_TIMED_INTERVAL_SECONDS)
        sample_put(sample, METRIC_POWER_DRAW, name, watts);
    if (map_get_bool(zone, "adds_up", false))
        sample_add_total(sample, "energy_j", delta.amount / 1e6);
}

static const char *read_power(struct sample *sample, const struct value *sensors)
{
    bool has_any = false;
    LIST_EACH (sensor, sensors) {
        double reading = sample_read_number(sample, "%s", map_get_text(sensor, "path"));
        has_any |= !isnan(reading);
        if (map_get(sensor, "range"))
            put_energy(sample, sensor, reading);
        else
            sample_put(sample, METRIC_POWER_DRAW, map_get_text(sensor, "name"), reading / 1e6);
    }
    if (has_any)
        return nullptr;
    return value_get_count(sensors) ? "its counters cannot be read; RAPL's usually need root"
                                    : "no RAPL zone or power sensor";
}

const struct source power_source = {find_power, read_power};

static void find_thermometers(struct sample *sample, struct value *sensors)
{
    find_hwmon(sample, "/sys/class/hwmon/*/temp*_input", sensors);
    autovalue struct value *zones = sample_glob(sample, "/sys/class/thermal/thermal_zone*");
    LIST_EACH (item, zones) {
        const char *zone = value_get_text(item);
        autofree char *type = sample_read_line(sample, "%s/type", zone);
        autofree char *path = path_join(zone, "temp");
        add_sensor(sensors, path, type ?: path_get_basename(zone));
    }
}

static const char *read_temperatures(struct sample *sample, const struct value *sensors)
{
    bool has_any = false;
    LIST_EACH (sensor, sensors) {
        double celsius = sample_read_number(sample, "%s", map_get_text(sensor, "path")) / 1000;
        if (celsius > MIN_CELSIUS && celsius < MAX_CELSIUS) {
            sample_put(sample, METRIC_TEMPERATURE, map_get_text(sensor, "name"), celsius);
            has_any = true;
        }
    }
    return has_any ? nullptr : "no temperature sensor";
}

const struct source temperature_source = {find_thermometers, read_temperatures};
