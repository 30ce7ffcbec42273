{format: 1, grid: {a: [1, 2]}, repeats: 2, objective: {maximize: y}}
