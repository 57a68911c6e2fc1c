package policy

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/limiter-operator/limiter/internal/request"
)

// run evaluates an expression in the current reading. It gives nil for an empty
// optional, and after an error, which it counts.
func (e *evaluation) run(x *expression) ref.Val {
	value, _, err := x.program.Eval(variables{e})
	if err != nil {
		// A client can make an expression run out of budget, so that must not pass for false.
		if _, tooCostly := errors.AsType[interpreter.EvalCancelledError](err); tooCostly {
			e.reject("The request", request.ErrTooLarge)
		}
		e.plan.ExpressionErrors++
		return nil
	}
	if optional, ok := value.(*types.Optional); ok {
		if !optional.HasValue() {
			return nil
		}
		return optional.GetValue()
	}
	return value
}

func (e *evaluation) isTrue(x *expression) bool {
	switch value := e.run(x).(type) {
	case nil:
	case types.Bool:
		return bool(value)
	default:
		e.plan.ExpressionErrors++
	}
	return false
}

// amount gives a cost, which is at least 1.
func (e *evaluation) amount(x *expression) int64 {
	var n float64
	switch value := e.run(x).(type) {
	case nil:
	case types.Int:
		n = float64(value)
	case types.Uint:
		n = float64(value)
	case types.Double:
		n = float64(value)
	case types.String:
		// A form has only strings, and many applications take "100" for 100 in JSON too.
		var err error
		if n, err = strconv.ParseFloat(strings.TrimSpace(string(value)), 64); err != nil {
			e.plan.ExpressionErrors++
		}
	default:
		e.plan.ExpressionErrors++
	}
	if n > 1 {
		return int64(min(math.Ceil(n), maxRequests+1))
	}
	return 1
}

// soleText gives a key part. Where the request can be read in two ways, both must give the same.
func (e *evaluation) soleText(x *expression) (string, error) {
	text, err := e.text(x)
	if err != nil || !e.twofold {
		return text, err
	}
	e.last = !e.last
	other, err := e.text(x)
	e.last = !e.last
	if err == nil && other != text {
		err = request.ErrAmbiguous
	}
	return text, err
}

func (e *evaluation) text(x *expression) (string, error) {
	switch value := e.run(x).(type) {
	case nil, types.Null:
		return "", nil
	case types.Double:
		return strconv.FormatFloat(float64(value), 'f', -1, 64), nil
	case types.String, types.Int, types.Uint, types.Bool:
		text, _ := value.ConvertToType(types.StringType).(types.String)
		return strings.TrimSpace(string(text)), nil
	default:
		return "", request.ErrMalformed
	}
}

// variables gives CEL each variable when it first needs it, so a body is read only then.
type variables struct{ e *evaluation }

func (variables) Parent() interpreter.Activation { return nil }

func (v variables) ResolveName(name string) (any, bool) {
	e := v.e
	text := func(get func() string) func() ref.Val { return func() ref.Val { return types.String(get()) } }
	switch name {
	case "request.method":
		return e.remember(variableName{name: name}, text(e.request.NormalMethod)), true
	case "request.host":
		return e.remember(variableName{name: name}, text(e.request.NormalHost)), true
	case "request.path":
		return e.remember(variableName{name: name, path: e.pathIndex}, text(e.path.String)), true
	case "request.params":
		return e.paramsVariable(), true
	case "clientIP":
		return types.String(e.clientAddress().String()), true
	case "request.size":
		return e.sizeVariable(), true
	case "request.headers":
		return e.remember(variableName{name: name, last: e.last}, e.headersVariable), true
	case "request.query":
		return e.remember(variableName{name: name, last: e.last}, e.queryVariable), true
	case "request.body":
		return e.remember(variableName{name: name, last: e.last}, e.bodyVariable), true
	case "claims":
		return e.remember(variableName{name: name, last: e.last}, e.claimsVariable), true
	default:
		return nil, false
	}
}

// A variableName is a variable in one reading.
type variableName struct {
	name string
	path int
	last bool
}

// remember builds a variable once. Without that, a loop over a body would build it on every turn.
func (e *evaluation) remember(key variableName, build func() ref.Val) ref.Val {
	value, ok := e.variables[key]
	if ok {
		return value
	}
	// An unreadable variable is not kept, so that it rejects the request at each use.
	if value = build(); !types.IsError(value) {
		if e.variables == nil {
			e.variables = map[variableName]ref.Val{}
		}
		e.variables[key] = value
	}
	return value
}

func (e *evaluation) unreadable(what string, err error) ref.Val {
	e.reject(what, err)
	return types.WrapErr(err)
}

// pick enters a value. Of those with one name, the current reading takes the first or the last.
func (e *evaluation) pick(into map[ref.Val]ref.Val, name string, value ref.Val) {
	_, seen := into[types.String(name)]
	if e.twofold = e.twofold || seen; !seen || e.last {
		into[types.String(name)] = value
	}
}

func mapValue(m map[ref.Val]ref.Val) ref.Val { return types.NewRefValMap(types.DefaultTypeAdapter, m) }

func (e *evaluation) headersVariable() ref.Val {
	headers := map[ref.Val]ref.Val{types.String("host"): types.String(e.request.NormalHost())}
	for name, values := range e.request.Header {
		for _, value := range values {
			e.pick(headers, strings.ToLower(name), types.String(request.NormalHeader(name, value)))
		}
	}
	for name, values := range e.request.Header {
		if strings.Contains(name, "_") && len(values) > 0 {
			if e.twofold = true; e.last {
				e.pick(headers, strings.ToLower(strings.ReplaceAll(name, "_", "-")), types.String(request.NormalHeader(name, values[len(values)-1])))
			}
		}
	}
	return mapValue(headers)
}

func (e *evaluation) queryVariable() ref.Val {
	query := map[ref.Val]ref.Val{}
	for p := range request.Pairs(e.request.Query) {
		e.pick(query, p.Name, types.String(p.Value))
	}
	return mapValue(query)
}

func (e *evaluation) paramsVariable() ref.Val {
	params := map[ref.Val]ref.Val{}
	for _, m := range [...]*match{e.matched, e.own} {
		if m == nil {
			continue
		}
		for i, s := range m.segments {
			if s.kind == anySegment && s.text != "" {
				params[types.String(s.text)] = types.String(e.path.Segments[i])
			}
		}
	}
	return mapValue(params)
}

// sizeVariable reads a body of undeclared length, or chunking would hide its size.
func (e *evaluation) sizeVariable() ref.Val {
	if e.request.Size >= 0 {
		return types.Int(e.request.Size)
	}
	body, err := e.request.Body()
	if err != nil {
		return e.unreadable("The body", err)
	}
	return types.Int(len(body))
}

func (e *evaluation) bodyVariable() ref.Val {
	documents, err := e.request.Documents()
	if err != nil {
		return e.unreadable("The body", err)
	}
	if len(documents) == 0 {
		return mapValue(nil)
	}
	if e.twofold = e.twofold || len(documents) > 1; e.last {
		return e.nodeValue(documents[len(documents)-1])
	}
	return e.nodeValue(documents[0])
}

func (e *evaluation) claimsVariable() ref.Val {
	claims, err := e.verifiedClaims()
	if err != nil {
		return e.unreadable("The header Authorization", err)
	}
	return e.nodeValue(claims)
}

func (e *evaluation) nodeValue(n *request.Node) ref.Val {
	switch n.Kind {
	case request.String:
		return types.String(n.Text)
	case request.Bool:
		return types.Bool(n.Text == "true")
	case request.Number:
		if i, err := strconv.ParseInt(n.Text, 10, 64); err == nil {
			return types.Int(i)
		}
		f, _ := strconv.ParseFloat(n.Text, 64)
		return types.Double(f)
	case request.Array:
		items := make([]ref.Val, len(n.Children))
		for i := range n.Children {
			items[i] = e.nodeValue(&n.Children[i])
		}
		return types.NewRefValList(types.DefaultTypeAdapter, items)
	case request.Object:
		fields := make(map[ref.Val]ref.Val, len(n.Children))
		for i := range n.Children {
			e.pick(fields, n.Children[i].Name, e.nodeValue(&n.Children[i]))
		}
		return mapValue(fields)
	default:
		return types.NullValue
	}
}
