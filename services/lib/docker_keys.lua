-- The keys of a plugin that starts an image. They have the names of service:docker's options.

---@return table<string, e2c.Param> params a new table, to which the plugin may add
return function()
  return {
    image = { type = "string", help = "the image to start, as docker pull names it" },
    image_archive = { type = "string",
                      help = "a file from docker save, in the artifacts directory" },
    gpu = { type = "boolean", default = false, help = "give the container the node's GPUs" },
    registry_url = { type = "string", help = "where to log in; else the image's registry" },
    registry_username = { type = "string", help = "for the pull" },
    registry_password = { type = "string", help = "kept out of logs and results" },
  }
end
